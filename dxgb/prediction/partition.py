"""A model applied to one partition."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from dxgb.data import tables
from dxgb.data.containers import has_index, plain
from dxgb.data.fields import MARGIN, NOUNS
from dxgb.data.schema import Array, Recoder, Schema, Values
from dxgb.data.sparsity import Sparsity, as_trained
from dxgb.errors import InputError
from dxgb.model import configuration, messages
from dxgb.model.document import from_bytes

_EXPLANATIONS = ("pred_leaf", "pred_contribs", "pred_interactions")


class Predictor:
    """A model in the form that is sent to the workers. Each parses it once, for all its partitions.

    Dask takes it for a small object, and so moves it to the partitions instead of moving them to it.
    """

    def __init__(
        self, raw: bytes, schema: Schema, missing: float | None, sparsity: Sparsity | None, device: str
    ) -> None:
        self.raw, self.schema, self.device = raw, schema, device
        self.missing, self.sparsity = missing, sparsity
        self._booster: xgboost.Booster | None = None
        self._parsing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.raw, self.schema, self.missing, self.sparsity, self.device)

    def shape(self, booster: xgboost.Booster, options: dict[str, Any]) -> tuple[int, ...]:
        """Return the shape of one row's result, by predicting a trial row.

        This also makes XGBoost refuse bad options before any task runs.
        """
        try:
            with xgboost.config_context(verbosity=0):
                row = xgboost.DMatrix(np.full((1, self.schema.width), np.nan), nthread=1)
                return tuple(booster.predict(row, validate_features=False, **options).shape[1:])
        except (xgboost.core.XGBoostError, ValueError) as error:
            rounds = booster.num_boosted_rounds()
            raise InputError(
                f"The model, of {rounds} rounds, cannot predict that: {messages.plain_message(error)}"
            ) from None

    def __call__(self, table: Any, margin: Any, options: dict[str, Any], threads: int) -> Array:
        with self._parsing:
            if self._booster is None:
                self._booster = from_bytes(self.raw)
                self._booster.set_param({"nthread": threads, "device": self.device})
                self._linear = configuration.is_linear(self._booster)
        values, schema = tables.encode(table, self.missing)
        values = Recoder(self.schema, schema)(values)
        margin = None if margin is None else tables.numbers(plain(margin, NOUNS[MARGIN]))
        if margin is not None and len(margin) != values.shape[0]:
            raise InputError(
                f"A partition has {values.shape[0]:,} rows but {len(margin):,} base margins. Give one a row."
            )
        parts, row = [], 0
        for batch in as_trained(values, self.sparsity):
            own = None if margin is None else margin[row : (row := row + batch.shape[0])]
            parts.append(self._predict(self._booster, batch, own, options, threads))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)

    def _predict(
        self, booster: xgboost.Booster, values: Values, margin: Any, options: dict[str, Any], threads: int
    ) -> Array:
        # In place, XGBoost predicts no linear model or explanation, nor on a GPU from rows on the host.
        if self._linear or self.device != "cpu" or any(options[name] for name in _EXPLANATIONS):
            matrix = xgboost.DMatrix(values, base_margin=margin, nthread=threads)
            return booster.predict(matrix, validate_features=False, **options)
        return np.asarray(
            booster.inplace_predict(
                values,
                iteration_range=options["iteration_range"],
                predict_type="margin" if options["output_margin"] else "value",
                base_margin=margin,
                validate_features=False,
            )
        )


@dataclass(frozen=True)
class MarginColumns:
    """The names of the columns that hold a frame's base margins.

    The margins stay in their frame. If they were taken out, Dask could shuffle them apart from their rows.
    """

    names: tuple[Any, ...]


def predict_partition(
    table: Any,
    margin: Any,
    predictor: Predictor,
    options: dict[str, Any],
    shape: tuple[int, ...],
    threads: int,
) -> Any:
    """Predict for one partition, and return a result of shape (rows, *shape).

    A frame gives a Series or a DataFrame with its index, unless the result has over two dimensions.
    """
    table = plain(table, "features")
    rows = table.shape[0]
    if isinstance(margin, MarginColumns):
        table, margin = table.drop(columns=list(margin.names)), table[list(margin.names)]
    if has_index(table) and has_index(margin) and not table.index.equals(margin.index):
        raise InputError(
            "The index of base_margin is not that of the data. Make it a column and pass its name."
        )
    result = predictor(table, margin, options, threads) if rows else np.empty(0, np.float32)
    result = result.reshape(rows, *shape)
    if not isinstance(table, pd.DataFrame) or len(shape) > 1:
        return result
    if not shape:
        return pd.Series(result, table.index, name="prediction")
    names = (
        [*(predictor.schema.names or tables.column_names(table)), "bias"]
        if options["pred_contribs"]
        else None
    )
    return pd.DataFrame(result, table.index, names)
