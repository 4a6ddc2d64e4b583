"""Other libraries on the reference problems. This runs in their environment, without dim_zoo.

    python -m venv peers && peers/bin/pip install sbi==0.28.1 pyabc==0.13.1

`run_peer` calls one of the functions below in that environment, and brings back its result.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.problems import PROBLEMS

SERIES_PER_PROPOSAL = 100
MCMC_LIMIT = 1000  # observations beyond which sbi's MCMC takes hours


def run_peer(python: str, function: str, **arguments):
    """`function(**arguments)` of `python`'s copy of this module; both go as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [python, "-m", "benchmarks.peers", function, json.dumps(arguments), result]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{function} failed:\n{done.stderr.decode()[-2000:]}")
        return json.loads(result.read_text())


def sbi_posteriors(method, problem, sizes, seed, simulations, max_epochs):
    """Train sbi's NRE or NLE once with its defaults, and draw 2,000 times for each data size.

    Each size is charged the training and its own sampling. Up to MCMC_LIMIT observations the
    draws are sbi's vectorised slice sampler's, with half its default warm-up and a tenth of its
    starting candidates; beyond it they come from a Laplace fit to the learned likelihood.
    Each of these makes sbi quicker.
    """
    import torch
    from sbi import inference
    from sbi.inference.posteriors import MCMCPosteriorParameters
    from sbi.utils.tracking import TensorBoardTracker
    from torch.utils.tensorboard import SummaryWriter

    def tensor(array):
        return torch.as_tensor(array, dtype=torch.float32)

    def flat(x):  # sbi standardises but does not take logarithms
        return tensor((np.log(x) if problem == "predator_prey" else x).reshape(len(x), -1))

    task = PROBLEMS[problem]
    data = {n: flat(task.observe(n, seed)) for n in sizes}
    torch.manual_seed(seed)
    start = time.perf_counter()
    normal = torch.distributions.Normal(tensor(task.prior_mean), tensor(task.prior_sd))
    prior = torch.distributions.Independent(normal, 1)
    theta = prior.sample((simulations,))
    x = flat(task.simulate(theta.numpy().astype(float), np.random.default_rng([seed, 1])))
    with tempfile.TemporaryDirectory() as logs:
        tracker = TensorBoardTracker(SummaryWriter(logs))
        trainer = getattr(inference, method)(prior, tracker=tracker, show_progress_bars=False)
        trainer.append_simulations(theta, x).train(max_num_epochs=max_epochs)
    chains = MCMCPosteriorParameters(
        method="slice_np_vectorized",
        warmup_steps=100,
        init_strategy_parameters={"num_candidate_samples": 1000},
    )
    posterior = trainer.build_posterior(posterior_parameters=chains)
    training = time.perf_counter() - start
    cost = {"simulations": simulations, "epochs": trainer.epoch, "training_seconds": training}

    results = []
    for n, observed in data.items():
        start = time.perf_counter()
        if n <= MCMC_LIMIT:
            draws = posterior.sample((2000,), x=observed, show_progress_bars=False).numpy()
        else:
            draws = _laplace(posterior.potential_fn, observed, theta[:500], seed)
        seconds = training + time.perf_counter() - start
        results.append({"draws": draws.tolist(), "seconds": seconds, **cost})
    return results


def _laplace(potential, observed, candidates, seed):
    import torch
    from scipy import optimize

    def energy(point):
        theta = torch.tensor(point[None], dtype=torch.float32, requires_grad=True)
        value = -potential(theta, track_gradients=True).sum()
        return value.item(), torch.autograd.grad(value, theta)[0][0].numpy().astype(float)

    potential.set_x(observed[:100], x_is_iid=True)
    start = candidates[potential(candidates, track_gradients=False).argmax()].numpy()
    potential.set_x(observed, x_is_iid=True)
    mode = optimize.minimize(energy, start, jac=True, method="L-BFGS-B").x
    steps = np.eye(len(mode)) / np.sqrt(len(observed))
    curvature = np.array([(energy(mode + h)[1] - energy(mode - h)[1]) / 2 / h.sum() for h in steps])
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    noise = np.random.default_rng(seed).standard_normal((2000, len(mode)))
    return mode + noise / np.sqrt(np.abs(values)) @ axes.T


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
    name, given, target_file = sys.argv[1:]
    functions = {"sbi_posteriors": sbi_posteriors, "abc_posterior": abc_posterior}
    Path(target_file).write_text(json.dumps(functions[name](**json.loads(given))))
