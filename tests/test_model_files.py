"""A model is read however it was packed or edited, and what only looks like one is named."""

import gzip
import json
import pickle
import struct

import numpy as np
import pytest
import xgboost

from dxgb.errors import InputError
from dxgb.model.files import load_model

MODEL = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.eye(4), np.arange(4)), 2)
TEXT = bytes(MODEL.save_raw("json"))
# A record of 136 bytes, and then the objective and the booster, each after its length.
OLD = struct.pack("<fI128xQ10sQ6s", 0.5, 4, 10, b"reg:linear", 6, b"gbtree")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("marked.json", b"\xef\xbb\xbf" + TEXT),
        ("pretty.json", f"\n{json.dumps(json.loads(TEXT), indent=4)}\n".replace("\n", "\r\n").encode()),
        ("packed.json.gz", gzip.compress(TEXT)),
        ("not-packed.gz", TEXT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_whole_model_is_read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert load_model(tmp_path / name).save_raw("json") == TEXT


LOOKALIKES = [
    ("old binary format.*XGBoost 3.0 or older", OLD),
    ("old binary format", b"binf" + OLD),
    ("a pickle", pickle.dumps(MODEL)),
    ("LightGBM", b"tree\nversion=v4\n"),
    ("a dump", f"booster[0]:\n{MODEL.get_dump()[0]}".encode()),
    ("a dump", f"[\n{MODEL.get_dump(dump_format='json')[0]}\n]".encode()),
    ("compressed", gzip.compress(TEXT)),
    ("UTF-16", TEXT.decode().encode("utf-16")),
    ("performance report", b'{"format": "dxgb-report", "version": 1}'),
]


@pytest.mark.parametrize(("message", "content"), LOOKALIKES, ids=[message for message, _ in LOOKALIKES])
def test_another_format_is_named(message, content):
    with pytest.raises(InputError, match=message):
        load_model(content)
