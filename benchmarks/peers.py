"""Other libraries on the same problems. This runs in their own environment, without dim_zoo.

    python -m venv peers && peers/bin/pip install pyabc==0.13.1 sbi==0.28.1 jax
    peers/bin/pip install --ignore-requires-python bayesflow==2.1.0

`run_peer` calls one of the functions below in that environment, and brings back its result.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import decisions
from benchmarks.problems import PROBLEMS
from benchmarks.sbibm_tasks import load_tasks
from benchmarks.series_problems import SERIES

SERIES_PER_PROPOSAL = 100


def run_peer(python: str, function: str, **arguments):
    """`function(**arguments)` of `python`'s copy of this module; both go as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        result.write_text(json.dumps(arguments))
        command = [python, "-m", "benchmarks.peers", function, result]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{function} failed:\n{done.stderr.decode()[-2000:]}")
        return json.loads(result.read_text())


def sbi_posterior(method, data, name, number, simulations, rounds, table=None):
    """sbi's "NPE" or "NLE" on a task of sbibm, from its constructor to 10,000 draws.

    It gets logarithms where the task is log-normal, equal rounds, and training to its own stop.
    NPE has a spline flow. NLE has its default flow, and 100 slice samplers that run as one.
    A `table` of parameters and outputs takes the place of the first round.
    """
    import torch
    from sbi import inference, utils
    from sbi.inference.posteriors import MCMCPosteriorParameters
    from sbi.utils.tracking import TensorBoardTracker
    from torch.utils.tensorboard import SummaryWriter

    def tensor(array):
        return torch.as_tensor(array, dtype=torch.float32)

    task, rng = load_tasks(Path(data))[name], np.random.default_rng(number)
    kind, first, second = task.law[0], *map(tensor, task.law[1:])
    to_params, from_params = (np.exp, np.log) if kind == "LogNormal" else (np.asarray, np.asarray)
    transform = {"lotka_volterra": np.log, "sir": np.log1p}.get(name, np.asarray)
    observed = tensor(transform(task.observations[number - 1 : number]))
    torch.manual_seed(number)
    start = time.perf_counter()
    if kind == "Uniform":
        prior = utils.BoxUniform(first, second)
    else:
        root = second if second.ndim == 2 else torch.diag(second + 0 * first)
        prior = torch.distributions.MultivariateNormal(first, scale_tril=root)
    network = {"density_estimator": "nsf"} if method == "NPE" else {}
    chains = MCMCPosteriorParameters(method="slice_np_vectorized", num_chains=100, thin=1)
    with tempfile.TemporaryDirectory() as logs:
        tracker = TensorBoardTracker(SummaryWriter(logs))
        trainer = getattr(inference, method)(
            prior, tracker=tracker, show_progress_bars=False, **network
        )
        proposal, theta = prior, prior.sample((simulations // rounds,))
        for left in reversed(range(rounds)):
            if table and proposal is prior:
                theta, x = tensor(from_params(table[0])), np.array(table[1])
            else:
                x = task.simulate(to_params(theta.double().numpy()), rng)
            x = tensor(transform(x))
            if method == "NPE":
                trainer.append_simulations(theta, x, proposal=proposal).train()
                proposal = trainer.build_posterior()
            else:
                trainer.append_simulations(theta, x).train()
                proposal = trainer.build_posterior(posterior_parameters=chains)
            count = simulations // rounds if left else 10_000
            theta = proposal.set_default_x(observed).sample((count,), show_progress_bars=False)
    seconds = time.perf_counter() - start
    return {"draws": to_params(theta.double().numpy()).tolist(), "seconds": seconds}


def sbi_series(name, x, simulations, rounds, network):
    """sbi's sequential NPE on one long series, from its constructor to 2,000 draws.

    Its embedding averages over time, as suits a stationary series: two convolutions, or a "GRU".
    It reads each value, its size and the log of that, and counts by their roots.
    """
    import torch
    from sbi import inference, neural_nets
    from sbi.utils.tracking import TensorBoardTracker
    from torch import nn
    from torch.utils.tensorboard import SummaryWriter

    class Embedding(nn.Module):
        def __init__(self):
            super().__init__()
            self.recurrent, self.last = nn.GRU(3, 32, batch_first=True), nn.Linear(32, 32)
            layers = nn.Conv1d(3, 16, 4, 2), nn.SiLU(), nn.Conv1d(16, 32, 8, 4), nn.SiLU()
            self.convolutions = nn.Sequential(*layers)

        def forward(self, x):
            if len(x) > 1 and (x == x[0]).all():  # sbi repeats the data for every draw
                return self(x[:1]).expand(len(x), -1)
            x = torch.stack([x, x.abs(), (x.abs() + 0.01).log()], 1)
            steps = self.recurrent(x.mT)[0].mT if network == "GRU" else self.convolutions(x)
            return self.last(steps.mean(2))

    def tensor(array):
        return torch.as_tensor(array, dtype=torch.float32)

    problem, x, rng = SERIES[name], np.array(x), np.random.default_rng(0)
    bend = np.sqrt if (x == x.round()).all() else np.arcsinh
    torch.manual_seed(0)
    start, spread = time.perf_counter(), torch.diag(tensor(problem.prior_sd))
    prior = torch.distributions.MultivariateNormal(tensor(problem.prior_mean), scale_tril=spread)
    flow = neural_nets.posterior_nn("maf", z_score_x="structured", embedding_net=Embedding())
    with tempfile.TemporaryDirectory() as logs:
        tracker = TensorBoardTracker(SummaryWriter(logs))
        trainer = inference.NPE(prior, flow, tracker=tracker, show_progress_bars=False)
        theta = prior.sample((simulations // rounds,))
        for left in reversed(range(rounds)):
            series = tensor(bend(problem.simulate(theta.double().numpy(), rng, len(x))))
            # Later rounds draw from the prior where the posterior is, as in TSNPE.
            trainer.append_simulations(theta, series)
            trainer.train(training_batch_size=50, learning_rate=1e-3, force_first_round_loss=True)
            posterior = trainer.build_posterior().set_default_x(tensor(bend(x))[None])
            theta = posterior.sample((2000,), show_progress_bars=False)
            if left:
                least = posterior.log_prob(theta, norm_posterior=False).quantile(1e-3)
                theta = theta[:0]
                while len(theta) < simulations // rounds:
                    more = prior.sample((10_000,))
                    kept = posterior.log_prob(more, norm_posterior=False) > least
                    theta = torch.cat([theta, more[kept]])[: simulations // rounds]
    return {"draws": theta.tolist(), "seconds": time.perf_counter() - start}


def bayesflow_posteriors(datasets, seconds, draws, width):
    """BayesFlow on drift-diffusion data sets of one size, after so many `seconds` of training.

    It trains at that size alone, on log times, with a deep set of this `width` and a coupling flow.
    Its simulations and its compiling are not counted.
    """
    os.environ["KERAS_BACKEND"] = "jax"
    import bayesflow as bf
    import keras

    datasets, rng, batch = np.array(datasets), np.random.default_rng(0), 32

    def logged(x):
        return np.stack([np.log(x[..., 0]), x[..., 1]], -1)

    def train(steps, epochs, **options):
        beta = rng.uniform(decisions.LOW, decisions.HIGH, (steps * batch, 4))
        x = decisions.simulate(beta.repeat(datasets.shape[1], 0), rng)
        adapter = bf.Adapter().constrain("beta", lower=decisions.LOW, upper=decisions.HIGH)
        adapter = adapter.convert_dtype("float64", "float32").rename("x", "summary_variables")
        sizes = {"embed_dim": width, "mlp_widths": (width,), "depth": 1, "dropout": 0.0}
        workflow = bf.BasicWorkflow(
            adapter=adapter.rename("beta", "inference_variables"),
            summary_network=bf.networks.DeepSet(**sizes),
            inference_network=bf.networks.CouplingFlow(depth=4),
            initial_learning_rate=2e-3,
            standardize="all",
        )
        data = {"beta": beta, "x": logged(x).reshape(len(beta), -1, 2)}
        workflow.fit_offline(data, epochs=epochs, batch_size=batch, verbose=0, **options)
        return workflow

    ends = []
    clock = keras.callbacks.LambdaCallback(lambda *_: ends.append(time.perf_counter()))
    train(50, 4, callbacks=[clock])
    steps = int(seconds * 50 / np.diff(ends).min())
    epochs = -(-steps // 1000)
    workflow, start = train(steps // epochs, epochs), time.perf_counter()
    found = [
        workflow.sample(conditions={"x": logged(some)}, num_samples=draws)["beta"]
        for some in np.array_split(datasets, -(-len(datasets) // 50))
    ]
    seconds = time.perf_counter() - start
    return {"draws": found[0].tolist(), "seconds": seconds, "steps": steps}


def abc_posterior(method, size, seed, proposals):
    """ABC on `predator_prey`: "rejection" and "SMC" by pyABC, and "MCMC", which it lacks.

    A proposal simulates as many series as were observed, up to SERIES_PER_PROPOSAL, and is judged
    by the mean of their summaries.
    """
    import pyabc

    task, rng = PROBLEMS["predator_prey"], np.random.default_rng([seed, 1])
    np.random.seed(seed)  # pyABC draws from the global generator
    per_proposal, used = min(size, SERIES_PER_PROPOSAL), 0
    target = _summaries(task.observe(size, seed)).mean(0)
    pilot = task.prior_mean + task.prior_sd * rng.standard_normal((1000, len(task.names)))
    scale = _summaries(task.simulate(pilot, rng)).std(0)

    def distance(beta):
        nonlocal used
        used += 1
        x = task.simulate(np.tile(beta, (per_proposal, 1)), rng)
        return float(np.linalg.norm((_summaries(x).mean(0) - target) / scale))

    if method == "MCMC":
        draws = _mcmc_abc(task, distance, proposals, rng)
        weights = np.ones(len(draws))
    else:
        # Rejection is one generation whose threshold, found on a tenth of the budget, keeps 0.5%.
        rejection = method == "rejection"
        pilots = proposals // 10
        priors = zip(task.names, task.prior_mean, task.prior_sd)
        smc = pyabc.ABCSMC(
            lambda p: {"distance": distance([p[name] for name in task.names])},
            pyabc.Distribution(**{name: pyabc.RV("norm", m, s) for name, m, s in priors}),
            lambda simulated, _: simulated["distance"],
            pyabc.ConstantPopulationSize(proposals // 200, pilots) if rejection else 100,
            eps=pyabc.QuantileEpsilon(alpha=0.005 if rejection else 0.5),
            sampler=pyabc.sampler.SingleCoreSampler(),
        )
        smc.new("sqlite://", {"distance": 0.0})
        generations = 1 if rejection else 50
        history = smc.run(max_nr_populations=generations, max_total_nr_simulations=proposals)
        table, weights = history.get_distribution()
        draws = table[list(task.names)].to_numpy()
    simulations = used * per_proposal + len(pilot)
    return {"draws": draws.tolist(), "weights": weights.tolist(), "simulations": simulations}


def _summaries(x):
    """Of each log population its mean, log variance and two autocorrelations; their correlation."""
    log_x = np.log(x.astype(float))
    mean, variance = log_x.mean(1), log_x.var(1) + 1e-9
    z = (log_x - mean[:, None]) / np.sqrt(variance)[:, None]
    lagged = [(z[:, lag:] * z[:, :-lag]).mean(1) for lag in (1, 2)]
    return np.hstack([mean, np.log(variance), *lagged, z.prod(2).mean(1, keepdims=True)])


def _mcmc_abc(task, distance, proposals, rng):
    """Marjoram et al. (2003). A pilot sets the start and step, and a short chain the radius."""
    pilot = task.prior_mean + task.prior_sd * rng.standard_normal(
        (proposals // 10, len(task.names))
    )
    distances = np.array([distance(beta) for beta in pilot])
    nearest = np.argsort(distances)[:20]
    chain, radius = pilot[nearest][::-1], distances[nearest[-1]]

    def log_prior(beta):
        return -0.5 * np.sum(((beta - task.prior_mean) / task.prior_sd) ** 2)

    for steps in (proposals // 10, 8 * proposals // 10):
        root, beta, accepted = 0.7 * np.linalg.cholesky(np.cov(chain.T)), chain[-1], []
        chain = np.empty((steps, len(beta)))
        for i in range(steps):
            new = beta + root @ rng.standard_normal(len(beta))
            passes_prior = np.log(rng.random()) < log_prior(new) - log_prior(beta)
            if passes_prior and (found := distance(new)) < radius:
                beta = new
                accepted.append(found)
            chain[i] = beta
        radius = np.quantile(accepted, 0.2)
    return chain[len(chain) // 10 :]


if __name__ == "__main__":
    name, file = sys.argv[1], Path(sys.argv[2])
    file.write_text(json.dumps(globals()[name](**json.loads(file.read_text()))))
