"""Running the user's callbacks on a rank, and telling whether their code is that which wrote a checkpoint.

Code is judged by what it does, since its text says too little: it may read a constant from anywhere.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xgboost

from dxgb.data.block import scramble
from dxgb.data.fields import LABEL
from dxgb.data.schema import Array
from dxgb.data.shard import Shard
from dxgb.errors import StaleCheckpointError
from dxgb.events import Scores
from dxgb.model.view import EarlyStopping, ModelView
from dxgb.protocol.rounds import Footprint, Segment


class Callbacks:
    """One rank's copies of the callbacks. It notes which of them steer the training, and how."""

    def __init__(
        self,
        callbacks: Sequence[xgboost.callback.TrainingCallback],
        view: ModelView,
        stopping: EarlyStopping,
        call: Callable[..., Any],
    ) -> None:
        """`call(function, *arguments)` runs the user's code."""
        self._callbacks, self._view, self._stopping, self._call = callbacks, view, stopping, call
        self._steering = {
            _name(each) for each in callbacks if isinstance(each, xgboost.callback.EarlyStopping)
        }
        self._settings = hashlib.sha256()
        self._newcomers: set[str] = set()  # those that a checkpoint's rounds were grown without

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def before_training(self) -> None:
        for callback in self._callbacks:
            self._run(callback, "before_training", None)

    def ask(self, method: str, number: int) -> bool:
        """Call `before_iteration` or `after_iteration`. Returns whether a callback asks to stop."""
        for callback in self._callbacks:  # noqa: SIM110 (a generator would change the user's StopIteration)
            if self._run(callback, method, number):
                return True
        return False

    def after_training(self) -> Any:
        """Returns the view, or the model that a callback has put in its place."""
        model = self._view
        for callback in self._callbacks:
            model = self._call(callback.after_training, model)
        return model

    def footprint(self, gradients: Sequence[float]) -> Footprint:
        names = sorted(map(_name, self._callbacks))
        return Footprint(gradients, names, sorted(self._steering), self._settings.hexdigest())

    def replay(self, earlier: Segment) -> None:
        """Bring back the state of early stopping and of the steering callbacks, from the earlier rounds."""
        self._steering |= {*map(_name, self._callbacks)} & {*(earlier.footprint or Footprint()).steering}
        steering = [callback for callback in self._callbacks if _name(callback) in self._steering]
        for number, scores in enumerate(earlier.scores):
            for callback in steering:
                self._run(callback, "before_iteration", number)
            self._view.rounds += 1
            self._stopping.record(scores, self._view)
            for callback in steering:
                self._stopping.reached |= bool(self._run(callback, "after_iteration", number))
        self._view.set_param(earlier.settings)
        self._view.changes.clear()

    def check_against(self, checkpoint: Segment) -> None:
        """After `replay`: raise unless these callbacks would have steered the checkpoint's rounds alike."""
        now, then = self.footprint(()), checkpoint.footprint
        if then is None:
            if checkpoint.settings and not self._callbacks:
                raise StaleCheckpointError("a callback set its parameters, and this call has none")
        elif then.settings != now.settings or not set(then.steering) <= set(now.steering):
            raise StaleCheckpointError("the callbacks steer the training in another way")
        else:
            self._newcomers = set(now.callbacks) - set(then.callbacks)

    def _run(self, callback: xgboost.callback.TrainingCallback, method: str, number: int | None) -> Any:
        arguments = () if number is None else (number, self._stopping.history)
        result = self._call(getattr(callback, method), self._view, *arguments)
        if self._view.changes:
            if _name(callback) in self._newcomers:
                raise StaleCheckpointError(
                    f"its rounds were grown without {_name(callback)}, which sets parameters"
                )
            self._steering.add(_name(callback))
            self._settings.update(repr((method, number, self._view.changes)).encode())
            self._view.changes.clear()
        return result


def gradient_sums(
    objective: Callable[..., Any], shard: Shard, matrix: xgboost.DMatrix, outputs: int
) -> Array:
    """This rank's part of `Footprint.gradients`: one sum for the gradients, and one for the Hessians.

    The margins lie around zero, around the label and around its multiples. They and each row's weight in the
    sums follow from the row's position, so that the total over the ranks is the same on any cluster.
    """
    cells = shard.positions()[:, None] * outputs + np.arange(outputs)
    noise, weights = (scramble(2 * cells + salt) / 2**63 - 1 for salt in (0, 1))
    labels = shard.fields.get(LABEL, np.zeros(shard.rows)).reshape(shard.rows, -1)
    margins = np.choose(cells % 3, [4 * noise, labels + noise, labels * (1 + noise)]).astype(np.float32)
    with np.errstate(all="ignore"):
        answers = objective(margins if outputs > 1 else margins[:, 0], matrix)
    tamed = (np.arcsinh(np.nan_to_num(np.reshape(part, cells.shape).astype(np.float64))) for part in answers)
    return np.array([(part * weights).sum() for part in tamed])


def check_objective(checkpoint: Segment, gradients: Sequence[float], rows: int) -> None:
    """The tolerance is for another processor's rounding."""
    then = (checkpoint.footprint or Footprint()).gradients
    if len(then) != len(gradients) or not np.allclose(gradients, then, 0, 1e-5 * math.sqrt(rows)):
        raise StaleCheckpointError("the objective gives other gradients")


def check_scores(checkpoint: Segment, scores: Scores) -> None:
    """`scores` are those of the checkpoint's model, by today's metrics."""
    for name, now in scores.items():
        then = checkpoint.scores[-1][name]
        if list(now) != list(then) or not np.allclose([*now.values()], [*then.values()], 1e-5, 0, True):
            raise StaleCheckpointError("the custom metric gives other scores")


def _name(callback: object) -> str:
    return type(callback).__qualname__
