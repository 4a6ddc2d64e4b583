import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dim_zoo as dz
from dim_zoo import cli, commands

CSV = "series,time,prey,predator\n" + "".join(
    f"{name},{t},{20 + 9 * np.sin(t):.0f},{9 - 4 * np.cos(t):.0f}\n"
    for name in "ab"
    for t in range(12)
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # so that what `main` sets is undone


def test_the_main_job_finds_the_rates_and_keeps_earlier_results(capsys):
    Path("dim-zoo-output").mkdir()
    assert cli.main(["fit", "--series", "300", "--draws", "500"]) == 0
    printed, folder = capsys.readouterr().out, Path("dim-zoo-output-2")
    assert "Epoch 1" in printed and (folder / "summary.txt").read_text() in printed
    assert (folder / "posterior.png").read_bytes().startswith(b"\x89PNG")
    draws, truth = pd.read_csv(folder / "draws.csv"), pd.Series(cli.TRUE_RATES)
    assert ((draws.mean() - truth).abs() < 4 * draws.std()).all()
    assert (draws.std() < 0.01 * truth).all()

    assert cli.main(["sample", str(folder / "model.keras"), "-n", "500", "--plot", "p.png"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out)), draws)


def test_a_pretrained_model_fits_a_csv_from_any_origin_of_time():
    truth = {"contact": 0.5, "recovery": 0.11}
    model = dz.SIR()
    x = model.simulate(truth, 20, seed=0)
    table = {"site": np.arange(200) // 10, "day": np.tile(100 + model.times, 20)}
    pd.DataFrame({**table, "infected": x.ravel()}).to_csv("tests.csv", index=False)
    assert cli.main(["fit", "tests.csv", "--model", "sir", "-q", "-o", "out"]) == 0
    draws = pd.read_csv("out/draws.csv")
    assert ((draws.mean() - pd.Series(truth)).abs() < 4 * draws.std()).all()
    assert (draws.std() < 0.01).all()


def test_a_series_that_begins_late_keeps_its_times():
    Path("a.csv").write_text("day,infected\n17,1\n34,200\n51,30\n")
    job = commands.saved_model_job(cli._parser().parse_args(["fit", "a.csv", "--model", "sir"]))
    np.testing.assert_array_equal(job.data[0][0, :5, 0], [np.nan, 1, 200, 30, np.nan])


def test_samples_of_one_model_are_data_for_another(capsys):
    assert (
        cli.main(
            ["sample", "gan_gaussians", "-n", "300", "-o", "points.csv", "--plot", "points.png"]
        )
        == 0
    )
    points = pd.read_csv("points.csv")
    np.testing.assert_allclose(points, dz.load("gan_gaussians").sample(300, seed=0), rtol=1e-6)
    (100 + points).to_csv("moved.csv", sep=";", decimal=",", index=False)
    assert (
        cli.main(["fit", "moved.csv", "--model", "gan_gaussians", "--epochs", "1", "-o", "out"])
        == 0
    )
    assert "300 rows of 2 columns" in capsys.readouterr().out
    np.testing.assert_allclose(pd.read_csv("out/draws.csv").mean(), 100 + points.mean(), atol=1)


def test_a_classifier_reads_labels_and_an_rnn_lines():
    def data(*words):
        return commands.saved_model_job(cli._parser().parse_args(["fit", "a.csv", *words])).data

    Path("a.csv").write_bytes(b"a,kind\r\n1,up\r\n\r\n2,down\r\n")
    x, labels = data("--model", "bayesian_gan_digits", "--column", "label=kind")
    assert (x["a"].tolist(), labels.tolist()) == ([1, 2], ["up", "down"])
    assert data("--model", "rnn_grammar") == (["a,kind", "1,up", "2,down"],)


def test_a_csv_decides_what_is_inferred():
    def job(text, *options):
        Path("a.csv").write_text(text)
        return commands.csv_job(cli._parser().parse_args(["fit", "a.csv", *options]))

    several = job(CSV.replace("a,0,20,", "a,0,,"))
    assert several.model.design.vary == ["prey_0", "predator_0"]
    assert np.argwhere(~several.options["mask"]).tolist() == [[0, 0, 0]]
    counts = job(CSV.replace("a,0,20,", "a,0,0,"), "--same-start", "--process-noise").model
    assert (counts.design.noise_law, counts.design.vary) == ("poisson", [])
    assert {"prey_0", "prey_noise", "process_noise"} < set(counts.prior.given)


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("fit absent.csv", CSV, "absent.csv"),
        ("fit a.csv", CSV.replace("b,0,20", "b,0,-999"), "series 'b' has -999 at time 0"),
        ("fit a.csv", CSV.replace("b,0,20,5", "b,0,0,5.5"), "zeros"),
        ("fit a.csv --series 5", CSV, "--series has no meaning with a file"),
        ("fit a.csv --column prey", CSV, "ROLE=HEADING"),
        ("fit a.csv -o a.csv", CSV, "must be a folder"),
        ("fit a.csv --model lotka_volterra", CSV + "a,11.5,3,3\n", "has the time 11.5"),
        ("fit --model sir", CSV, "needs a file"),
        ("sample sir", CSV, "fit"),
        ("sample sir -o model.keras", CSV, "must end in .csv"),
        ("list nothing", CSV, "lotka_volterra"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, text, message, capsys):
    Path("a.csv").write_text(text)
    assert cli.main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


def test_text_stays_text_in_a_spreadsheet():
    commands.write_csv({"=name": np.array(["=1+1", "x-x", "-x", "a,b"])}, Path("a.csv"))
    assert pd.read_csv("a.csv")["'=name"].tolist() == ["'=1+1", "x-x", "'-x", "a,b"]


@pytest.mark.parametrize(("arguments", "word"), [("--help", "sample"), ("list", "lotka_volterra")])
def test_help_and_list_answer_without_tensorflow(arguments, word):
    command = [sys.executable, "-X", "importtime", "-m", "dim_zoo", arguments]
    done = subprocess.run(command, cwd=Path(dz.__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0 and word in done.stdout
    assert "tensorflow" not in done.stderr and "numpy" not in done.stderr
