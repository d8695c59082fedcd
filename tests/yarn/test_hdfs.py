"""hdfs:// through hdfs-native, with neither libhdfs nor CLASSPATH. Hadoop's own client checks the results."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

from tests.yarn.conftest import ON_HADOOP

pytestmark = ON_HADOOP


def test_the_commands_read_and_replace_files_on_hdfs(yarn):
    frame = pd.DataFrame({"x": np.arange(300.0), "y": np.arange(300) % 7 / 2})
    Path("rows").mkdir()
    Path("rows/1.csv.gz").write_bytes(gzip.compress(frame[:150].to_csv(index=False).encode()))
    frame[150:].to_csv("rows/2.csv", index=False)
    Path("model.json").write_text("an older model")
    yarn.hdfs("-put", ".", "/commands")

    model = "hdfs:///commands/model.json"
    for command in (
        ["train", "hdfs:///commands/rows", "--label=y", "--rounds=3", f"--model={model}"],
        ["predict", model, "hdfs:///commands/rows/[12].csv*", "--output=hdfs:///commands/out.parquet"],
    ):
        done = yarn.run("dxgb", *command, "--workers=1", env={"CLASSPATH": "", "JAVA_HOME": ""})
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr

    yarn.hdfs("-get", "/commands", "fetched")
    expected = xgboost.Booster(model_file="fetched/model.json").inplace_predict(frame[["x"]])
    np.testing.assert_allclose(pd.read_parquet("fetched/out.parquet")["prediction"], expected)
    assert not list(Path("fetched").glob(".dxgb-*"))


def test_a_refusal_is_an_os_error_of_one_line(yarn):
    script = """
import pickle, pytest
from dxgb.io.hdfs_native import Hdfs

system = pickle.loads(pickle.dumps(Hdfs()))  # as a worker gets it
with pytest.raises(PermissionError, match=r'^Permission denied: user=guest, access=WRITE, inode="/":\\S+$'):
    system.pipe_file("/model.json", b"")
with pytest.raises(FileNotFoundError, match=r"^File does not exist: /gone$"):
    system.cat_file("/gone")
"""
    done = yarn.run(sys.executable, "-c", script, env={"HADOOP_USER_NAME": "guest"})
    assert done.returncode == 0, done.stderr
