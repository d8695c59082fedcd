"""Reading a model from whatever form the user has it in, and saving one at a path or URL."""

import codecs
import math
import os
import re
from typing import Any

import xgboost

from dxgb.errors import InputError
from dxgb.io.locations import locate
from dxgb.io.stores import explained, patiently
from dxgb.io.writing import Output
from dxgb.model import attributes
from dxgb.model.configuration import is_linear
from dxgb.model.document import from_bytes
from dxgb.model.messages import plain_message

_SAVE_AGAIN = 'call save_model("model.json") on it'
# How a file starts that is easily taken for a model, what it is, and the remedy.
_LOOKALIKES = {
    rb"(binf|CONFIG-offset:.{8})?.{136}.\0{7}[\w:-]+.\0{7}(gbtree|gblinear|dart)": (
        "in XGBoost's old binary format, which XGBoost 3.1 and later cannot read",
        f"Load it in XGBoost 3.0 or older, and {_SAVE_AGAIN}",
    ),
    rb"\x80[\x02-\x05]|c(copy_reg|xgboost)": (
        "a pickle, which dxgb does not open since that can run any code",
        f"Unpickle it with the XGBoost that wrote it, and {_SAVE_AGAIN}",
    ),
    rb"tree\r?\nversion=|\{\s*\"name\":\s*\"tree\"": ("a LightGBM model", "Train one with XGBoost or dxgb"),
    rb"CBM1": ("a CatBoost model", "Train one with XGBoost or dxgb"),
    rb"booster\[0\]|0:(\[|leaf=)|bias:|[\[\s]*\{\s*\"(nodeid|bias)\"": (
        "a dump of a model, which is for reading and cannot be loaded",
        f"Take the Booster that it came from, and {_SAVE_AGAIN}",
    ),
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|\x78[\x01\x5e\x9c\xda]": (
        "compressed",
        "Unpack it, or give its name the suffix of its compression, such as .gz",
    ),
    rb"\xff\xfe|\xfe\xff": ("text in UTF-16", "Save it as UTF-8"),
    rb"\{\"format\": \"dxgb-report\"": ("the figures of a performance report", "Name the model's own file"),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the model with `git lfs pull`"),
}


def load_model(source: Any) -> xgboost.Booster:
    """`source` is a Booster, which is returned itself, or an estimator, bytes, a path or a URL."""
    if isinstance(source, xgboost.Booster):
        return source
    if hasattr(source, "get_booster"):
        booster: xgboost.Booster = source.get_booster()
        return booster
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "The model")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"The model is a {type(source).__name__}. Pass a Booster, an estimator, bytes, a path or a URL."
        )
    file = locate(source)
    file.system.invalidate_cache()  # s3fs would take the size from a listing of any age
    with explained(file.system, f"The model {file.path} cannot be read", "Check its path."):
        raw = file.system.cat_file(file.path)
    if file.compression and not raw.startswith(b"{"):  # XGBoost packs nothing, whatever the name
        with file.open() as stream:
            raw = stream.read()
    return _parse(raw, f"The model {file.path}")


def save_model(booster: xgboost.Booster, location: str) -> None:
    """As JSON if the name ends in .json, else as UBJSON. A store that is down is waited for."""
    file = locate(location)
    content = bytes(booster.save_raw("json" if file.suffix == ".json" else "ubj"))
    patiently(file.system, lambda: Output(location).write(content))


def missing_value(source: Any, booster: xgboost.Booster) -> float | None:
    """What stands for a missing value in the model's data, if not NaN. An estimator keeps its own."""
    own = getattr(source, "missing", None)
    return attributes.missing(booster) if own is None or math.isnan(own) else float(own)


def last_round(source: Any, booster: xgboost.Booster) -> int:
    """Where predictions stop by default, or 0 at the end. An estimator, or its file, stops at its best."""
    saved_by_one = source is not booster and booster.attr(attributes.ESTIMATOR) is not None
    stopped_early = booster.attr("best_iteration") is not None and not is_linear(booster)
    return (
        booster.best_iteration + 1
        if stopped_early and (hasattr(source, "get_booster") or saved_by_one)
        else 0
    )


def _parse(raw: bytes, what: str) -> xgboost.Booster:
    for start, (kind, remedy) in _LOOKALIKES.items():
        if re.match(start, raw, re.DOTALL):
            raise InputError(f"{what} is {kind}. {remedy}.")
    raw = raw.removeprefix(codecs.BOM_UTF8).strip()  # as an editor may have saved it
    # XGBoost's parser reads past the end of a truncated file, which can crash the process.
    if not (raw.startswith(b"{") and raw.endswith(b"}") and b"version" in raw[-256:] + raw[:256]):
        reason = "it is cut short, or is not XGBoost's JSON or UBJSON"
    else:
        try:
            return from_bytes(raw)
        except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
            reason = plain_message(error)[:120]
    raise InputError(
        f"{what} ({len(raw):,} bytes) is damaged or is no model: {reason}. "
        "Use a file written by Booster.save_model."
    )
