"""A cluster of its own, on which Hadoop admits only those whom the KDC knows."""

import re
from pathlib import Path

import pytest
import xgboost

from tests.yarn.conftest import ON_HADOOP, submit
from tests.yarn.minicluster import kerberos, minicluster, what_is_missing

pytestmark = ON_HADOOP


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    if missing := what_is_missing():
        pytest.skip(missing)
    if not (kerberos.PROGRAMS / "kadmin.local").exists():
        pytest.skip("there is no KDC: run make install-yarn")
    with minicluster(tmp_path_factory.mktemp("secured"), secure=True) as running:
        yield running


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_job_submitted_with_a_keytab_reads_and_writes_hdfs_with_its_tokens(secured, tmp_path):
    keytab, ticket = secured.root / "user.keytab", {"KRB5CCNAME": f"{tmp_path}/ticket"}
    assert secured.run("kinit", "-kt", keytab, kerberos.USER, env=ticket).returncode == 0
    Path("private").mkdir()
    Path("private/rows.csv").write_text("x,y\n" + "".join(f"{x},{x / 2}\n" for x in range(200)))
    secured.hdfs("-Dfs.permissions.umask-mode=077", "-put", "private", "/user/etl", env=ticket)

    # Neither the submitter nor the containers have that ticket.
    login = ["--principal", kerberos.USER, "--keytab", keytab]
    model = "--model=hdfs://localhost:8020/user/etl/m.json"
    job = ["train", "hdfs:///user/etl/rows.csv", "--label=y", "--rounds=3", model]
    done = secured.run(*submit(*login, "--", *job))

    assert done.returncode == 0, done.stderr
    secured.hdfs("-get", "/user/etl/m.json", env=ticket)
    assert xgboost.Booster(model_file="m.json").num_boosted_rounds() == 3
    assert re.search(r"ugi=etl\S* \(auth:TOKEN\).*cmd=open\s+src=/user/etl/rows.csv", secured.log())
    application = re.search(r"application_\d+_\d+", done.stderr)[0]
    assert secured.run("dxgb", "yarn", "status", application, env=ticket).stdout.startswith("SUCCEEDED\n")


def test_with_no_ticket_and_no_keytab_the_remedy_is_named(secured):
    Path("job.py").touch()
    done = secured.run(*submit("job.py"))
    assert done.returncode == 1
    assert "kinit" in done.stderr
    assert "Traceback" not in done.stderr
