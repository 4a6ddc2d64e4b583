"""What every family must do with awkward data, Keras's arguments, seeds and files."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import dim_zoo as dz
from dim_zoo.inference.seeds import Seeds
from dim_zoo.simulation.source import Source
from tests.families import FAMILIES

NUMERIC = [name for name in FAMILIES if name != "rnn"]
each_family = pytest.mark.parametrize("name", FAMILIES)
each_numeric_family = pytest.mark.parametrize("name", NUMERIC)


class Spy(keras.callbacks.Callback):
    """Keeps each compiled call's batches and mean logs, and may stop the fit after an epoch."""

    def __init__(self, stop_after=None):
        super().__init__()
        self.stop_after, self.calls = stop_after, []

    def on_epoch_begin(self, epoch, logs=None):
        run_steps, self.calls = self.model.run_steps, []

        def spying(chunk):
            self.calls.append((chunk, run_steps(chunk)))
            return self.calls[-1][1]

        self.model.run_steps = spying

    def on_epoch_end(self, epoch, logs=None):
        del self.model.__dict__["run_steps"]
        self.model.stop_training |= epoch + 1 == self.stop_after


def outputs(name, model):
    return {call: np.asarray(f(model)).tolist() for call, f in FAMILIES[name].calls.items()}


def as_dataset(data):
    return tf.data.Dataset.from_tensor_slices(data if len(data) > 1 else data[0])


def held_out(family):
    return tuple(part[:24] for part in family.data)


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    """Each family after four epochs straight, with its file and what the fit did."""
    fits, folder = {}, tmp_path_factory.mktemp("contract")

    def get(name):
        if name not in fits:
            family, spy = FAMILIES[name], Spy()
            model = family.make(seed=0)
            weights = folder / f"{name}.weights.h5"
            callbacks = [spy, keras.callbacks.ModelCheckpoint(weights, save_weights_only=True)]
            history = family.fit(model, validation_data=held_out(family), callbacks=callbacks)
            model.save(path := folder / f"{name}.keras")
            fits[name] = SimpleNamespace(
                model=model, history=history.history, calls=spy.calls, path=path, weights=weights
            )
            fits[name].outputs = outputs(name, model)
        return fits[name]

    return get


@each_family
def test_history_holds_epoch_means_and_agrees_with_evaluate(name, straight):
    fit, family = straight(name), FAMILIES[name]
    assert isinstance(fit.model, keras.Model) and len(fit.history["loss"]) == 4
    assert np.isfinite(list(fit.history.values())).all()
    mean = sum(sums.get("loss", 0) for _, sums in fit.calls) / family.steps
    assert fit.history["loss"][-1] == pytest.approx(mean)
    scores = fit.model.evaluate(*held_out(family), batch_size=16, verbose=0, return_dict=True)
    if name in ("vae", "gan"):  # the others calibrate after the last validation
        assert scores["loss"] == pytest.approx(fit.history["val_loss"][-1])
    assert np.isfinite(scores["loss"])


@each_family
def test_train_step_trains_the_head_and_the_model_learns_through_it(name, straight):
    fit = straight(name)
    model = dz.load(fit.path, **FAMILIES[name].loading)
    batch = tuple(tf.constant(array[0]) for array in fit.calls[0][0])
    head, rest = model._variable_groups()

    def flat(tensors):
        return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])

    def gradient():
        with tf.GradientTape() as tape:
            logs = model.variational_loss(batch, Seeds(0, "test", 0), True)
        loss = logs["loss"] if isinstance(logs, dict) else logs
        return flat(tape.gradient(loss, rest, unconnected_gradients="zero"))

    before = flat(head), flat(rest)
    model.train_step(batch)
    assert np.mean(flat(head) != before[0]) > 0.1 and np.any(flat(rest) != before[1])
    learned = gradient()
    np.testing.assert_array_equal(gradient(), learned)
    for variable in head:
        variable.assign(variable + 0.3 * np.random.default_rng(0).standard_normal(variable.shape))
    assert np.linalg.norm(gradient() - learned) > 0.01 * np.linalg.norm(learned)


@each_family
def test_a_data_set_stopped_saved_and_resumed_equals_four_straight_epochs(name, straight, tmp_path):
    family = FAMILIES[name]
    model, data = family.make(seed=0), as_dataset(family.data)
    assert len(family.fit(model, data, callbacks=[Spy(stop_after=2)]).epoch) == 2
    model.save(tmp_path / "half.keras")
    model = dz.load(tmp_path / "half.keras", **family.loading)
    family.fit(model, data.batch(10), initial_epoch=2)
    assert outputs(name, model) == straight(name).outputs


@each_family
def test_another_seed_early_stopping_a_second_fit_and_a_learning_rate_of_one(name, straight):
    family = FAMILIES[name]
    model = family.make(seed=1)
    impatient = keras.callbacks.EarlyStopping(min_delta=1e9, patience=1, restore_best_weights=True)
    history = family.fit(model, validation_split=0.25, callbacks=[impatient]).history
    assert len(history["val_loss"]) == 2
    assert outputs(name, model) != straight(name).outputs

    if name != "simulator":  # new scales, classes or symbols alone must not pass for learning
        model.adapt(*(*family.other, None)[:2])
        assert not family.follows(model)
    family.fit(model, *family.other, steps_per_epoch=family.steps_to_follow)
    assert family.follows(model)

    model.optimizer.learning_rate = 1.0
    with pytest.raises(RuntimeError, match="learning rate of 1. The last good weights are kept"):
        family.fit(model, *family.other, steps_per_epoch=64)
    assert max(np.abs(variable.numpy()).max() for variable in model.trainable_variables) < 20


def test_keras_opens_every_family_in_a_new_process_and_any_method_comes_first(straight):
    code = """
import json, sys
import numpy as np
import dim_zoo
from keras.saving import load_model
from tests.families import FAMILIES

print(json.dumps({
    name: {key: np.asarray(f(load_model(path))).tolist() for key, f in FAMILIES[name].calls.items()}
    for name, path in json.loads(sys.argv[1]).items()
}))"""
    paths = json.dumps({name: str(straight(name).path) for name in FAMILIES})
    text = subprocess.check_output(
        [sys.executable, "-c", code, paths], cwd=Path(__file__).parents[1]
    )
    assert json.loads(text) == {name: straight(name).outputs for name in FAMILIES}


@each_numeric_family
def test_every_form_of_the_data_gives_the_same_batches(name):
    x, y = (*FAMILIES[name].data, None)[:2]
    model = FAMILIES[name].make()
    if name == "simulator":
        model._source = Source(model.runner())  # as `fit` sets it

    def batches(form):
        model.adapt(form, y)
        return [np.ravel(array).tolist() for array in model.rows(form, y).arrays]

    forms = [x.astype("float64"), x.astype("int16"), x.tolist(), pd.Series(x), tf.constant(x)]
    expected = batches(x)
    for form in [*forms, x[:, None], pd.DataFrame({"count": x})]:
        assert batches(form) == expected


@each_numeric_family
def test_a_nan_is_named_at_once_and_nothing_is_lost(name, straight):
    x, *labels = FAMILIES[name].data
    with pytest.raises(ValueError, match="NaN at row 7, column 0"):
        straight(name).model.fit(np.where(np.arange(len(x)) == 7, np.nan, x), *labels)
    assert outputs(name, straight(name).model) == straight(name).outputs


@each_family
def test_a_refit_that_fails_leaves_the_model_as_it_was(name, straight):
    family, fit = FAMILIES[name], straight(name)
    weights, layout = fit.model.get_weights(), fit.model.layout
    broken = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: 1 / 0)
    for settings in (
        {"validation_split": 2},
        {"validation_data": tuple(part[:0] for part in family.other)},
        {"sample_weight": [1.0]},
        {"callbacks": [broken]},
    ):
        with pytest.raises((ValueError, ZeroDivisionError)):
            family.fit(fit.model, *family.other, **settings)
        assert fit.model.layout == layout
        np.testing.assert_equal(fit.model.get_weights(), weights)
    assert outputs(name, fit.model) == fit.outputs


@each_family
def test_a_checkpoint_gives_a_new_model_all_that_was_learned(name, straight):
    for path in (straight(name).weights, straight(name).path):
        model = FAMILIES[name].make()
        model.load_weights(path)
        assert outputs(name, model) == straight(name).outputs


@each_family
def test_the_summary_names_the_head_and_counts_every_weight(name, straight):
    model, printed = straight(name).model, []
    model.summary(print_fn=printed.append, expand_nested=True, show_trainable=True)
    assert "\nratio_head (" in printed[0] and "?" not in printed[0]
    assert f"Total params: {model.count_params():,}\n" in printed[0]


@each_family
def test_no_rows_and_no_fit_are_refused(name):
    family = FAMILIES[name]
    with pytest.raises(ValueError, match=r"at least one|shape \(0,\)"):
        family.make().fit(*(part[:0] for part in family.data))
    for call in family.calls.values():
        with pytest.raises(ValueError, match="`fit`"):
            call(family.make())


@each_family
def test_a_cut_off_file_is_named_as_such(name, straight, tmp_path):
    (tmp_path / "cut.keras").write_bytes(straight(name).path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut off"):
        dz.load(tmp_path / "cut.keras")
