"""What is decided before anything is submitted. None of it needs Java."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import skein
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from dxgb.cli import main
from dxgb.cli.predict import predict
from dxgb.cli.train import train
from dxgb.errors import ClusterError, InputError
from dxgb.report.summary import FORMAT
from dxgb.yarn import YarnCluster, hadoop
from dxgb.yarn.plan import PLAN_FILE, Plan
from dxgb.yarn.request import ApplicationRequest
from dxgb.yarn.spec import build_spec

TRAIN = ["train", "data.csv", "--label", "y"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("env.tar.gz", "old.json", "job.py", "data.csv", "user.keytab"):
        Path(name).write_text(name)
    return tmp_path


def invoke(*arguments):
    common = ["yarn", "submit", "--environment", "env.tar.gz", "--workers", "2"]
    return CliRunner().invoke(main, [*common, *arguments], catch_exceptions=False)


def dry_run(*arguments):
    result = invoke("--dry-run", *arguments)
    assert result.exit_code == 0, result.output
    return skein.ApplicationSpec.from_yaml(result.stdout)


def run_script(script, container, python="#!/bin/sh"):
    """Run a container's script with a stand-in for Python."""
    (container / "environment/bin").mkdir(parents=True)
    (container / "environment/bin/python").write_text(python)
    (container / "environment/bin/python").chmod(0o755)
    (container / "file-0").touch()
    env = {"PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ["bash", "-c", script], cwd=container, env=env, capture_output=True, check=True
    ).stdout


def job_of(spec, command, folder):
    run_script(spec.master.script, folder / "container")
    name, *arguments = Plan.read(folder / "container" / PLAN_FILE).job
    return command.make_context(name, arguments).params


def test_the_request_reaches_the_spec():
    sizes = ["--worker-vcores", "3", "--worker-memory", "1.5GiB", "--driver-memory", "4GiB"]
    placing = ["--queue", "etl", "--node-label", "ssd", "--tag", "a", "--tag", "b"]
    job = ["train", "hdfs://one:8020/data", "--label=y", "--model=hdfs://two/m.json", "--valid=hdfs:///v"]
    spec = dry_run(*sizes, *placing, "--file-system", "hdfs://three", "--", *job)
    worker = spec.services["worker"]
    assert (worker.instances, worker.resources.vcores, worker.resources.memory) == (2, 3, 1536)
    assert spec.master.resources.memory == 4096
    assert (spec.queue, spec.node_label, spec.tags) == ("etl", "ssd", {"a", "b"})
    assert spec.file_systems == ["hdfs://one:8020", "hdfs://three", "hdfs://two"]
    assert spec.acls.enable


def test_paths_are_moved_and_everything_else_is_kept(folder):
    job = [*TRAIN, "--valid", "s3://b/v", "--valid", "v/*.csv", "--warm-start", "old.json", "--quiet"]
    job += [
        "-p",
        "eta=0.1",
        "-peval_metric=auc",
        "--rounds=7",
        "--ignore",
        "--odd",
        "--checkpoint",
        "hdfs:///c",
    ]
    spec = dry_run("--", *job)
    assert spec.master.files["file-0"].source == f"file://{folder}/old.json"
    assert job_of(spec, train, folder) == train.make_context("train", job[1:]).params | {
        "data": f"{folder}/data.csv",
        "valid": ("s3://b/v", f"{folder}/v/*.csv"),
        "warm_start": "./old.json",
        "model": "output-1/model.json",
    }


def test_predict_ships_its_model_and_returns_its_output(folder):
    params = job_of(
        dry_run("--", "predict", "old.json", "data.csv", "-o", "out.csv", "--shap"), predict, folder
    )
    assert (params["model"], params["output"], params["shap"]) == ("./old.json", "output-1/out.csv", True)


def test_a_report_may_replace_an_older_report():
    Path("run.json").write_text(json.dumps({"format": FORMAT}))
    assert "--report=output-2/run.html" in dry_run("--", *TRAIN, "--report", "run.html").master.script


@settings(max_examples=20)
@given(st.text(st.sampled_from("'\"`$()\\ \n;#*{}!é-a")), st.lists(st.text()))
def test_no_text_is_interpreted_by_the_shell(tmp_path_factory, value, arguments):
    archive = tmp_path_factory.mktemp("archive") / "env.zip"
    archive.touch()
    request = ApplicationRequest(environment=str(archive), env={"python": value}, files=[f"hdfs:///x{value}"])
    container = tmp_path_factory.mktemp("container")
    script = build_spec(request, arguments).master.script
    assert run_script(script, container, '#!/bin/sh\nprintf %s "$python"').decode() == value
    assert json.loads((container / PLAN_FILE).read_text())["job"] == arguments
    assert [file.name for file in (container / "work").iterdir()] == [f"x{value}"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--detach", "--", *TRAIN], "model.json would vanish"),
        (["--detach", "--", *TRAIN, "--model", "hdfs:///m", "--report", "r.html"], "r.html would vanish"),
        (["--", *TRAIN, "--checkpoint", "saved"], "saved would vanish"),
        (["--", *TRAIN, "--model", "memory://m"], "would vanish"),
        (["--", *TRAIN, "--model", "file://m"], "would vanish"),
        (["--", *TRAIN, "--model", "data.csv"], "is an input too"),
        (["--", "predict", "old.json", "data.csv", "-o", "old.json"], "is an input too"),
        (["--", *TRAIN, "--report", "model.html"], "would replace"),
        (["--", *TRAIN, "--report", "old.html"], "would replace"),
        (["--", *TRAIN, "--model", "job.py/m.json"], "Cannot write"),
        (["--", *TRAIN, "--model", os.devnull], "is a device"),
        (["--", *TRAIN, "--warm-start", "gone.json"], "gone.json is not a file"),
        (["--", *TRAIN, "--workers", "2"], "Drop its --scheduler or --workers"),
        (["--", "train", "data.csv"], "Missing option '--label'"),
        (["--", "python", "job.py"], "not train, predict or a .py file"),
        (["--file", "hdfs:///job.py", "job.py"], "would have the same name"),
        (["--env", "A;B=1", "job.py"], "cannot name an environment variable"),
        (["--worker-memory", "2048", "job.py"], "Give a size with its unit"),
        (["--worker-memory", "lots", "job.py"], "Give a size with its unit"),
        (["--environment", "env.tar.xz", "job.py"], "is not an archive"),
        (["--environment", "gone.tar.gz", "job.py"], "gone.tar.gz is not a file"),
        (["--environment", "venv://env", "job.py"], "needs an absolute path"),
    ],
)
def test_mistakes_are_refused_before_submission(arguments, message):
    result = invoke("--dry-run", *arguments)
    assert result.exit_code != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    "options",
    [{"n_workers": -1}, {"worker_vcores": 0.5}, {"tags": "nightly"}, {"worker_env": {}}, {"workers": 2}],
)
def test_a_cluster_checks_its_arguments(options):
    with pytest.raises(InputError, match=next(iter(options))):
        YarnCluster("env.tar.gz", **options)


def test_a_node_without_the_environments_python_says_which_it_lacks(folder):
    script = dry_run("--environment", "venv:///opt/no such", "job.py").master.script
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run_script(script, folder / "container")
    assert b"no Python at /opt/no such/bin/python" in raised.value.stderr


def test_an_environment_with_another_dxgb_is_refused(folder):
    Path("plan.json").write_text('{"version": "0.0.1"}')
    with pytest.raises(ClusterError, match=r"submitted with 0\.0\.1"):
        Plan.read(Path("plan.json"))


@pytest.fixture
def install(folder, monkeypatch):
    """Puts shell scripts on an otherwise empty PATH."""
    shell = shutil.which("sh")
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    def write(name, body):
        Path(name).write_text(f"#!{shell}\n{body}\n")
        Path(name).chmod(0o755)

    return write


def test_each_missing_part_of_hadoop_is_named(install, folder, monkeypatch):
    assert "no Java on PATH" in invoke("job.py").stderr
    install("java", "")
    with monkeypatch.context() as patch:
        patch.setenv("JAVA_HOME", str(folder / "jdk"))
        assert f"no Java in JAVA_HOME ({folder}/jdk)" in invoke("job.py").stderr
    assert "`yarn` command is not on PATH" in invoke("job.py").stderr
    install("yarn", "echo 'Cannot find configuration directory'; exit 1")
    assert "Cannot find configuration directory" in invoke("job.py").stderr
    install("yarn", f"echo {folder}:{folder}/a.jar")
    Path("core-site.xml").touch()
    assert "no yarn-site.xml" in invoke("job.py").stderr


def test_the_keytab_and_principal_reach_skeins_driver(install, folder):
    install("yarn", f"echo {folder}")
    install("java", 'echo "Login failure: $*"; exit 1')
    for name in ("core-site.xml", "yarn-site.xml"):
        Path(name).touch()
    said = invoke("--principal", "etl@EXAMPLE.COM", "--keytab", "user.keytab", "job.py").stderr
    assert "driver did not start" in said
    assert f"--keytab {folder}/user.keytab --principal etl@EXAMPLE.COM" in said
    with pytest.raises(InputError, match="go together"), hadoop.connect(principal="etl"):
        pass
