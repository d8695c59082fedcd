"""Checking that a model predicts the margins that the ranks boosted on and validated with.

The ranks never apply the returned model. They work on binned rows, XGBoost's cached predictions and their own
sums, and the client splices their trees afterwards. A fault in any of those shows as a difference here.
"""

from dataclasses import dataclass

import numpy as np
import xgboost

from dxgb.data.fields import WEIGHT
from dxgb.data.schema import Array, Values
from dxgb.data.shard import Shard
from dxgb.errors import WrongModelError
from dxgb.model import configuration

_ROWS = 32
_TOLERANCE = 1e-4  # of the largest margin: float32 sums differ with their order


@dataclass(frozen=True)
class MarginSample:
    """A few raw rows of one rank, and the margins that the rank has for them."""

    source: str  # names the data set in an error
    values: Values  # (rows, features)
    base_margins: Array | None  # (rows,) or (rows, outputs): what the model's trees add to
    margins: Array  # likewise


class SampledRows:
    """A few rows, spread over a shard's first batch, on which the model will be checked.

    Rows of weight zero are left out, because they have no part in the bins.
    """

    def __init__(self, shard: Shard, source: str) -> None:
        batch = next(shard.batches())
        weights = shard.fields.get(WEIGHT)
        rows = np.arange(batch.shape[0]) if weights is None else np.flatnonzero(weights[: batch.shape[0]])
        self._rows = rows[:: 1 + len(rows) // _ROWS]
        self._source, self._values = source, batch[self._rows]

    def sample(self, base_margins: Array | None, margins: Array) -> MarginSample:
        """Return these rows with their margins.

        Both arguments cover the whole shard, with shape (rows,) or (rows, outputs).
        """
        base = None if base_margins is None else base_margins[self._rows]
        return MarginSample(self._source, self._values, base, margins[self._rows])


def verify(model: xgboost.Booster, sample: MarginSample) -> None:
    """Raise unless `model` predicts the sample's margins. Call it outside the collective."""
    if not len(sample.margins):
        return
    rows = xgboost.DMatrix(sample.values, base_margin=sample.base_margins, nthread=1)

    def predict(rounds: int) -> Array:
        found = model.predict(rows, output_margin=True, validate_features=False, iteration_range=(0, rounds))
        return found.reshape(sample.margins.shape)

    predicted = predict(0)
    # Later trees may cancel a large intercept, and leave only its rounding.
    largest = np.abs([predicted, predicted if configuration.is_linear(model) else predict(1)])
    tolerance = _TOLERANCE * largest[np.isfinite(largest)].max(initial=0)
    if (wrong := ~np.isclose(predicted, sample.margins, 0, tolerance, equal_nan=True)).any():
        raise WrongModelError(
            f"The model predicts a margin of {predicted[wrong][0]:g} for a row of {sample.source}, where its "
            f"rank had {sample.margins[wrong][0]:g}. The trees or the scores would be wrong, so there is no "
            f"model. This is a fault of dxgb or of XGBoost {xgboost.__version__}: please report it, and use "
            "the versions that dxgb's tests pin meanwhile."
        )
