"""The files in deploy/. `pack-environment` makes the archive that test_training.py runs in."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
import venv
from importlib.metadata import version
from pathlib import Path

import pytest
import skein
from click.testing import CliRunner

from dxgb.cli import main

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.yarn
def test_the_archive_has_the_clients_versions_and_nothing_of_nvidia(archive):
    with tarfile.open(archive) as tar:
        top = re.findall(r"/site-packages/([^/\n]+)$", "\n".join(tar.getnames()), flags=re.M)
    packed = dict(name.removesuffix(".dist-info").split("-") for name in top if name.endswith(".dist-info"))
    del packed["pip"]  # comes with the interpreter

    assert [name for name in top if "nvidia" in name.lower()] == []
    assert {"dxgb", "hdfs_native", "xgboost", "dask", "distributed", "skein", "tornado"} <= set(packed)
    assert packed == {name: version(name) for name in packed}, "if it is stale, run make install-yarn"


def test_packing_is_refused_in_a_python_with_no_versions_to_match(tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    command = [tmp_path / "empty/bin/python", DEPLOY / "pack-environment", tmp_path / "env.tar.gz"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"empty/bin/python lacks .*xgboost.* Run this script with the Python that", done.stderr)
    assert not list(tmp_path.glob("env.*"))


def test_the_example_spec_is_what_its_command_prints():
    example = (DEPLOY / "example-spec.yaml").read_text()
    command = shlex.split(" ".join(re.findall(r"^#   (.*?)\\?$", example, flags=re.M)))
    printed = CliRunner().invoke(main, command[1:]).stdout

    def without_plan(text):  # it holds the version and the settings of the day
        return skein.ApplicationSpec.from_yaml(re.sub(r"printf %s .*", "", text))

    assert without_plan(printed) == without_plan(example)


def test_daily_retraining_starts_from_the_model_of_the_day_before():
    env = {"ROOT": "hdfs:///churn", "LABEL": "has left", "ENVIRONMENT": "venv:///opt/dxgb"}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = [DEPLOY / "retrain-daily", "2028-03-01", "--dry-run", "--detach", "--queue", "etl"]
    spec = skein.ApplicationSpec.from_yaml(subprocess.check_output(command, env=env, text=True))
    assert spec.queue == "etl"
    for word in ("warm-start=hdfs:///churn/models/2028-02-29.json", "data/2028-03-01", "label=has left"):
        assert word in spec.master.script
