"""The containers that data comes in, and how each becomes pandas, NumPy or SciPy data with its meaning."""

import array
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
lazy import narwhals as nw

from dxgb.errors import InputError

_POSITIONS = "dxgb_position"  # names the index that pandas forces on a table that had none


def as_table(data: Any) -> Any:
    """Return features of shape (rows, columns), as a Dask collection or pandas, NumPy or SciPy data."""
    refuse_dmatrix(data)
    table = plain(data, "features")
    if isinstance(table, dd.Series | pd.Series):
        return table.to_frame()
    if hasattr(table, "tocsr"):
        return table.tocsr()
    if table.ndim != 2:
        raise InputError(f"The features have shape {table.shape}. Reshape your data to rows by columns.")
    return table


def as_column(given: Any, noun: str) -> Any:
    """Return a field of shape (rows,) or (rows, k), as a Dask collection or pandas or NumPy data."""
    if np.isscalar(given) or (column := plain(given, noun, may_be_lazy=False)).ndim not in (1, 2):
        raise InputError(f"The {noun} are a {type(given).__name__}. Pass one value for each row.")
    return column.toarray() if hasattr(column, "toarray") else column


def plain(given: Any, noun: str, *, may_be_lazy: bool = True) -> Any:
    """Convert a container, or one partition of a Dask collection, to Dask, pandas, NumPy or SciPy data.

    Column names are kept, and masked values become NaN.
    """
    if isinstance(given, np.ndarray):
        return _from_records(given) if given.dtype.names else _unmasked(given)
    if isinstance(given, da.Array) and given.dtype.names:
        parts = [dask.delayed(plain)(chunk, noun) for chunk in given.to_delayed().ravel()]
        meta = _from_records(np.empty((0,) * given.ndim, given.dtype))
        return dd.from_delayed(parts, meta=meta, verify_meta=False)
    if isinstance(given, pd.DataFrame | pd.Series | dd.DataFrame | dd.Series | da.Array):
        return given
    if (library := type(given).__module__.partition(".")[0]) in ("cupy", "cupyx", "cudf"):
        # Rows are checked, summarised and binned on the host, whichever device trains on them.
        return plain(given.to_pandas() if library == "cudf" else given.get(), noun)
    if hasattr(given, "tocsr"):
        return given
    if isinstance(given, pd.Index | pd.api.extensions.ExtensionArray | range | array.array):
        return np.asarray(given)
    if isinstance(given, list | tuple | deque):
        return _from_sequence(given, noun)
    if (named := _from_other_library(given, noun, may_be_lazy)) is not None:
        return _without_index(named)
    if _only_wraps_an_array(given):
        return plain(given.__array__(), noun)
    raise InputError(
        f"The data is a {type(given).__name__}, from which dxgb cannot read the {noun}. Pass a Dask "
        "DataFrame or Array, or pandas, Polars, Arrow, NumPy or SciPy data; read files with "
        "dask.dataframe.read_parquet or read_csv."
    )


def refuse_dmatrix(data: Any) -> None:
    if (kind := type(data).__name__).endswith("DMatrix"):
        raise InputError(
            f"dxgb takes the data itself, not a {kind}. Call dxgb.train(client, params, X, y), or "
            "dxgb.train(client, params, dxgb.Dataset(X, y)), with eval_set=[(X_valid, y_valid)]."
        )


def has_index(data: Any) -> bool:
    """Whether local data has a pandas index of its own. Rows without one are paired by position."""
    return isinstance(data, pd.Series | pd.DataFrame) and data.index.name != _POSITIONS


def _unmasked(values: Any) -> Any:
    if not np.ma.is_masked(values):
        return np.asarray(values)
    kind = values.dtype.kind
    holder = values.dtype if kind == "f" else np.float64 if kind in "biu" else object
    filled = np.array(values.data, holder)
    filled[values.mask] = np.nan
    return filled


def _from_records(records: Any) -> pd.DataFrame:
    columns = {}
    for name in records.dtype.names:
        column = records[name]
        if column.ndim != 1 or column.dtype.names:
            raise InputError(
                f'The field "{name}" of a structured array has several values in a row. '
                "Pass an array of one dimension, with one value in each field."
            )
        if column.dtype.kind == "S":
            column = np.ma.array(np.strings.decode(np.asarray(column)), mask=np.ma.getmask(column))
        columns[name] = _unmasked(column if column.dtype.isnative else column.astype(column.dtype.type))
    return _without_index(pd.DataFrame(columns))


def _from_sequence(items: Sequence[Any], noun: str) -> Any:
    kinds = set(map(type, items))
    if any(issubclass(kind, Mapping | pd.Series) for kind in kinds):
        return _without_index(pd.DataFrame([dict(row) for row in items]))
    if any(hasattr(kind, "_fields") for kind in kinds):
        return _without_index(pd.DataFrame([row._asdict() for row in items]))
    if any(issubclass(kind, np.void) for kind in kinds):
        return plain(np.array(items), noun)
    if type(np.ma.masked) in kinds:
        items = [np.nan if item is np.ma.masked else item for item in items]
    elif any(hasattr(kind, "__array__") and not issubclass(kind, np.generic) for kind in kinds):
        items = [plain(item, noun) if hasattr(item, "__array__") else item for item in items]
    values = np.asarray(items)
    # Beside text, NumPy would spell NaN as "nan".
    mixed = values.ndim == 1 and values.dtype.kind == "U" and not all(issubclass(kind, str) for kind in kinds)
    return np.array(items, object) if mixed else values


def _from_other_library(given: Any, noun: str, may_be_lazy: bool) -> Any:
    """Convert to a pandas frame or series. Return None if neither narwhals nor Arrow knows the container."""
    found = nw.from_native(given, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        if not may_be_lazy:
            raise InputError(
                f"The {noun} are a {type(given).__name__}, whose rows may come in another order than the "
                "features'. Keep both in one frame and pass the column's name, or collect that frame first."
            )
        found = found.collect()
    if isinstance(found, nw.DataFrame):
        return found.to_pandas()
    if isinstance(found, nw.Series):
        given = found.to_arrow()
    elif isinstance(given, pa.RecordBatch):
        return pa.Table.from_batches([given]).to_pandas()
    elif not hasattr(given, "__arrow_c_stream__") and not hasattr(given, "__arrow_c_array__"):
        return None
    column = pa.chunked_array(given)
    if pa.types.is_struct(column.type):
        whole = pa.table(column.flatten(), names=[field.name for field in column.type])
        return whole.replace_schema_metadata(_metadata(given)).to_pandas()
    return column.to_pandas().rename(getattr(found, "name", None) or None)


def _metadata(given: Any) -> Any:
    """Return an Arrow stream's metadata, which tells the columns of a pandas index from the features."""
    return given.schema.metadata if isinstance(given, pa.RecordBatchReader) else None


def _without_index(data: Any) -> Any:
    """Mark an index of 0, 1, 2, ... as mere positions.

    An Arrow table that came from pandas may bring a real index, and keeps it.
    """
    return data.rename_axis(_POSITIONS) if data.index.equals(pd.RangeIndex(len(data))) else data


def _only_wraps_an_array(given: Any) -> bool:
    """Whether the object holds one array and nothing else, as scikit-learn's array-likes do.

    Any other attribute might hold names, a mask or a unit, which `__array__` would lose.
    """
    public = [name for name in dir(given) if not name.startswith("_")]
    return (
        hasattr(given, "__array__") and len(public) == 1 and isinstance(getattr(given, public[0]), np.ndarray)
    )
