"""What becomes of a model, and of its checkpoints, when `fit` ends in any way.

    it returns              checkpoints of its final weights are written again, after `finish`
    it is interrupted       the model keeps its progress
    training diverges       the model keeps its last good weights
    any other error         the model is as it was; whole epochs are set aside for `initial_epoch`

Until `finish` has run, a family that has one gives no results. For such a family, the last good
weights of a second fit that diverges are therefore those of the first.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import keras

from dim_zoo.inference.rollback import Snapshot


class Diverged(RuntimeError):
    """A loss exploded or stopped being finite, or the weights jumped."""


@dataclass
class SetAside:
    """The model when a fit failed after `epochs` epochs, and the attributes that it got back."""

    epochs: int
    progress: Snapshot
    attributes: dict[str, Any]


@dataclass
class FitState:
    """How far a model's latest `fit` has come. It is not saved, and a rollback leaves it alone."""

    running: bool = False
    first_epoch: int = 0
    epochs_done: int = 0
    epochs_in_file: int = 0
    """`epochs_done` of the weights file that was loaded during this fit."""
    set_aside: SetAside | None = None
    checkpoints: dict[str, tuple[int, Callable[[], None]]] = field(default_factory=dict)
    """For each file written during this fit, the model's step then and how to write it again."""

    def resume(self, model: keras.Model, initial_epoch: int) -> None:
        """Take up the epochs of a failed fit again, if `initial_epoch` is where it stopped."""
        self.first_epoch = self.epochs_done = initial_epoch
        if self.set_aside is None or self.set_aside.epochs != initial_epoch:
            return
        for name, value in self.set_aside.attributes.items():
            if not name.startswith("_") and vars(model).get(name) is not value:
                raise ValueError(
                    f"A fit failed after epoch {initial_epoch}, and `{name}` has changed since, so "
                    "that fit cannot go on. Leave out `initial_epoch`."
                )
        self.set_aside.progress.restore()

    def starting_epoch(self, callbacks: keras.callbacks.CallbackList) -> int:
        """The first epoch to run, which is a later one if a backup has just been restored."""
        if any(isinstance(c, keras.callbacks.BackupAndRestore) for c in callbacks.callbacks):
            self.epochs_done = self.epochs_in_file or self.epochs_done
        return self.epochs_done

    def note_checkpoint(self, model: Any, path: Any, write: Callable[[], None]) -> None:
        """Remember a file that a callback has written."""
        if self.running:
            self.checkpoints[os.fspath(path)] = int(model.step.numpy()), write


def guarded_fit[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate `fit` with the rules at the top of this module."""

    @functools.wraps(fit)
    def guarded(model: Any, *args: Any, **kwargs: Any) -> Any:
        state, before, fitted = model.fit_state, Snapshot(model), model.layout is not None
        step = int(model.step.numpy())
        state.running, state.checkpoints = True, {}
        state.first_epoch = state.epochs_done = state.epochs_in_file = 0
        try:
            history = fit(model, *args, **kwargs)
        except BaseException as error:
            trained = int(model.step.numpy()) != step or state.epochs_done > state.first_epoch
            if isinstance(error, Diverged):
                keep = not fitted or (trained and not model.needs_finish)
            else:
                keep = trained and not isinstance(error, Exception)
            if keep:
                state.set_aside = None
            else:
                _roll_back(model, before, error)
            raise
        finally:
            state.running = False
        state.set_aside = None
        _complete_checkpoints(model)
        return history

    return cast(Method, guarded)


def _roll_back(model: Any, before: Snapshot, error: BaseException) -> None:
    state = model.fit_state
    try:
        if state.epochs_done > state.first_epoch and not isinstance(error, Diverged):
            state.set_aside = SetAside(state.epochs_done, Snapshot(model), before.attributes)
            error.add_note(
                "The model is as it was before this fit. To go on from where the fit stopped, "
                f"repeat the call with `initial_epoch={state.epochs_done}`."
            )
    finally:
        before.restore()


def _complete_checkpoints(model: Any) -> None:
    for path, (step, write) in model.fit_state.checkpoints.items():
        if model.needs_finish and step == int(model.step.numpy()) and os.path.exists(path):
            write()
