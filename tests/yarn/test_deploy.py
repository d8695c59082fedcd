"""The files in deploy/. `pack-environment` makes the archive that test_training.py runs in."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import skein
from click.testing import CliRunner

from dxgb.cli import main

DEPLOY = Path(__file__).parents[2] / "deploy"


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
