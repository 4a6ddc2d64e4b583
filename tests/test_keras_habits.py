"""`model(x)`, `predict`, `export`, weights files and the refusals, in the neural families."""

import os
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.datasets import load_digits

import dim_zoo as dz
from dim_zoo.data.images import is_image
from tests.families import COUNTS, FAMILIES
from tests.test_deep_prior import scrambled

_rng = np.random.default_rng(0)
_level = _rng.standard_normal(80)
TABLE = np.c_[
    _level,
    1e6 * np.exp(2 * _level),
    _rng.poisson(np.exp(2 + _level)),
    _level > 0,
    np.arange(80) % 5,
].astype("float32")
PIXELS = (load_digits().images[:80] * 255 / 16).round().astype("float32")
LABELS = np.where(_level > 0, "up", "down")
WORDS = ["", "ab", "é字a"]

CASES = {
    "vae of a table": (lambda: dz.DeepImplicitVAE(width=8), TABLE, None),
    "vae of pixels": (lambda: dz.DeepImplicitVAE(width=8), PIXELS, None),
    "gan of a table": (lambda: dz.ImplicitPriorGAN(width=8, encoder=True), TABLE, None),
    "classifier of pixels": (lambda: dz.BayesianGAN(width=8), PIXELS, LABELS),
    "regressor": (lambda: dz.BayesianGAN(width=8), TABLE, TABLE[:, :2]),
    "rnn": (lambda: dz.ImplicitRNN(width=8), WORDS, None),
}


def adapted(model, x, y=None):
    """A model with arbitrary weights, which serves as well as a trained one here."""
    model.adapt(x, y)
    scrambled(model, 0.2)
    return model


def refusal(call, match):
    with pytest.raises(ValueError, match=match) as caught:
        call()
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("case", CASES)
def test_call_predict_streams_and_the_export_agree(case, tmp_path):
    make, x, y = CASES[case]
    model = adapted(make(), x, y)
    expected = model.predict(x)
    assert len(np.unique(expected.reshape(len(x), -1), axis=0)) > 2
    model.export(tmp_path, verbose=False)
    exported = tf.saved_model.load(tmp_path)
    stream = tf.data.Dataset.from_tensor_slices(x).batch(len(x) // 2, drop_remainder=False)
    for result in (
        model(x),
        model(tf.constant(x), training=False),
        model.predict(stream),
        model.predict(stream.repeat(), steps=len(stream)),
        model.predict_on_batch(x),
        exported.serve(tf.constant(x)),
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)
    if x is PIXELS:
        np.testing.assert_allclose(exported.serve(x / 255), model.predict(x / 255), atol=1e-4)
    if x is WORDS:
        with pytest.raises(tf.errors.InvalidArgumentError, match="A prefix has a symbol"):
            exported.serve(tf.constant(["z"]))


def test_a_model_is_differentiated_and_used_in_another():
    model, x = adapted(dz.BayesianGAN(width=8), TABLE, LABELS), tf.constant(TABLE[:4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        chance = model(x)[:, 0]
    step = 0.002 * np.eye(5)[0]
    slope = (model.predict(TABLE[:4] + step) - model.predict(TABLE[:4] - step))[:, 0] / 0.004
    assert np.abs(slope).max() > 1e-3
    np.testing.assert_allclose(tape.gradient(chance, x)[:, 0], slope, rtol=0.1, atol=2e-4)
    outer = keras.Sequential([keras.Input((5,)), model])
    np.testing.assert_allclose(outer.predict(TABLE, verbose=0), model.predict(TABLE), atol=1e-5)
    refusal(lambda: model(x[:, :3]), r"rows of shape \(5,\)")


def test_a_gan_without_an_encoder_exports_its_sampler(tmp_path):
    model = dz.load("gan_gaussians")
    refusal(lambda: model(np.zeros((3, 2))), "no encoder")
    model.export(tmp_path, verbose=False)
    exported = tf.saved_model.load(tmp_path)
    drawn, own = exported.sample(4000, 1).numpy(), model.sample(4000)
    np.testing.assert_array_equal(exported.sample(4000, 1), drawn)
    assert not np.array_equal(exported.sample(4000, 2), drawn)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(own.T), atol=0.1 * own.var())


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_a_weights_file_brings_its_classes_or_is_refused_whole(tmp_path):
    source, path = adapted(dz.BayesianGAN(width=8), TABLE, LABELS), tmp_path / "m.weights.h5"
    source.save_weights(path)
    model = adapted(dz.BayesianGAN(width=8), TABLE, np.arange(80) % 3)
    model.load_weights(path)
    assert model.classes.tolist() == ["down", "up"]
    np.testing.assert_array_equal(model.predict(TABLE), source.predict(TABLE))

    for other, why in (
        (dz.BayesianGAN("point", width=8), "other shapes"),
        (dz.BayesianGAN(width=16), "`width` is 8, not 16"),
        (dz.BayesianGAN(width=8, task="regression"), "`task` is 'classification'"),
        (dz.DeepImplicitVAE(), "another kind of model"),
    ):
        before = adapted(other, TABLE, None if "kind" in why else np.arange(80) % 3).predict(TABLE)
        refusal(lambda other=other: other.load_weights(path), why)
        np.testing.assert_array_equal(other.predict(TABLE), before)
    path.write_bytes(path.read_bytes()[:-100])
    refusal(lambda: model.load_weights(path), "cut off")


def test_a_checkpoint_of_format_1_gives_its_weights_to_a_new_model():
    model = dz.ImplicitRNN()
    model.load_weights(dz.zoo.CHECKPOINTS / "rnn_grammar" / "model.keras")
    assert model.sample(9, seed=0) == dz.load("rnn_grammar").sample(9, seed=0)


def test_the_summary_gives_real_names_and_shapes(capsys):
    adapted(dz.DeepImplicitVAE(3, width=8, likelihood="gaussian"), TABLE).summary()
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "(None, 3)" in rows["prior"] and "(None, 3)" in rows["encoder"]
    assert "(None, 10)" in rows["decoder"] and "(None, 8)" in rows["features"]
    dz.ImplicitRNN().summary()
    assert "Call `fit`" in capsys.readouterr().out


def test_what_is_unsupported_says_so_in_one_line(tmp_path):
    new, vae = dz.DeepImplicitVAE(), adapted(dz.DeepImplicitVAE(width=8), TABLE)
    frame = pd.DataFrame({"level": _level, "side": LABELS})
    with_text = adapted(dz.BayesianGAN(width=8), frame, LABELS)
    np.testing.assert_allclose(with_text(frame), with_text.predict(frame), atol=1e-6)
    for call, match in [
        (lambda: new(TABLE), "has not been fitted"),
        (lambda: new.export(tmp_path), "has not been fitted"),
        (lambda: new.save_weights(tmp_path / "m.weights.h5"), "has not been fitted"),
        (lambda: new.set_weights(vae.get_weights()), "has not been fitted"),
        (lambda: new.build((None, 5)), "needs no `build`"),
        (lambda: vae.train_on_batch(TABLE), "no `train_on_batch`"),
        (lambda: vae.export(tmp_path, format="onnx"), "only format="),
        (lambda: vae.fit(TABLE, class_weight={0: 2}), "no classes"),
        (lambda: with_text.export(tmp_path), r"\['side'\] hold text"),
        (lambda: dz.ImplicitRNN(dtype="mixed_float16"), "only in float32"),
    ]:
        refusal(call, match)
    assert not list(tmp_path.iterdir())


def test_a_simulator_model_inherits_the_refusals():
    model = dz.load("sir")
    for call in (model, model.predict):
        refusal(lambda call=call: call(COUNTS), "does not map rows to outputs")
    refusal(lambda: model.set_weights(model.get_weights()), "`load_weights` instead")
    model = FAMILIES["simulator"].make()
    refusal(lambda: model.fit(COUNTS, sample_weight=COUNTS), "no `sample_weight`")
    refusal(lambda: model.fit(COUNTS, class_weight={0: 1}), "no `class_weight`")


def test_mixed_precision_is_refused_with_its_cure():
    model = dz.DeepImplicitVAE()
    keras.config.set_dtype_policy("mixed_float16")
    try:
        for call in (dz.BayesianGAN, lambda: model.fit(TABLE)):
            refusal(call, "'mixed_float16'. Call `keras.config.set_dtype_policy")
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("code", ["dim_zoo.BayesianGAN", "dim_zoo.load('sir')"])
def test_another_backend_is_named(code):
    command = [sys.executable, "-c", f"import dim_zoo; dim_zoo.list_pretrained(); {code}"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    error = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert "the backend is 'jax'. Set KERAS_BACKEND=tensorflow" in error.splitlines()[-1]


@pytest.mark.parametrize("family", [dz.DeepImplicitVAE, dz.ImplicitPriorGAN, dz.BayesianGAN])
def test_a_data_frame_is_a_table_whatever_it_holds(family):
    flat = np.kron(PIXELS, np.ones((2, 2))).reshape(80, 256) / 255
    for x, image in ((flat, True), (pd.DataFrame(flat), False)):
        model = family(width=8)
        model.adapt(x, LABELS if family is dz.BayesianGAN else None)
        assert model.layout["image"] == image and bool(model.layout.get("grid", image)) == image


def test_a_wide_array_is_an_image_only_if_it_has_lines():
    rng = np.random.default_rng(0)
    drifting = np.cumsum(rng.normal(size=(500, 64)), 1)
    assert is_image(PIXELS.reshape(80, 64)) and is_image(PIXELS.reshape(80, 64) / 255)
    for table in (rng.normal(size=(500, 64)), drifting, np.eye(8)[rng.integers(8, size=(500, 8))]):
        assert not is_image(table.reshape(500, 64).clip(0, 1))


def test_a_data_set_that_may_lack_its_batches_is_not_misread_in_silence():
    rows = tf.data.Dataset.from_tensor_slices(TABLE)
    refusal(lambda: dz.DeepImplicitVAE().fit(rows), r"Add `.batch\(32\)` if each is one row")
    refusal(lambda: adapted(dz.DeepImplicitVAE(width=8), TABLE).fit(rows), r"rows of shape \(5,\)")
    with pytest.warns(UserWarning, match="read as a batch of 8 rows"):
        dz.DeepImplicitVAE().check_stream(tf.data.Dataset.from_tensor_slices(PIXELS))
