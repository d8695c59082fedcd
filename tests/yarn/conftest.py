import os
import sys
import time

import pytest

from tests.yarn.stand_in import CACHE, stand_in, what_is_missing

THIS_ENVIRONMENT = f"python://{sys.executable}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With DXGB_YARN_REQUIRED set, as in CI, a test in this folder that skips has failed."""
    report = yield
    if report.skipped and os.environ.get("DXGB_YARN_REQUIRED"):
        report.outcome = "failed"
        report.longrepr = f"DXGB_YARN_REQUIRED is set, so this test must run. {report.longrepr[-1]}"
    return report


@pytest.fixture
def archive():
    """What deploy/pack-environment made."""
    path = CACHE / "environment.tar.gz"
    if not path.exists():
        pytest.skip(f"there is no {path}: run make install-yarn")
    return path


@pytest.fixture(scope="session")
def resource_manager(tmp_path_factory):
    if missing := what_is_missing():
        pytest.skip(missing)
    with stand_in(tmp_path_factory.mktemp("yarn")) as running:
        yield running


@pytest.fixture
def yarn(resource_manager, tmp_path, monkeypatch):
    """The stand-in, used from an empty folder. A test must leave no application running."""
    monkeypatch.chdir(tmp_path)
    yield resource_manager
    deadline = time.monotonic() + 20
    while resource_manager.containers() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not resource_manager.containers()
    assert not list(resource_manager.root.glob("dfs/user/*/.skein/*")), "uploaded files were left"


def status_at_the_end(yarn, application):
    while not list(yarn.root.glob(f"dfs/logs/**/{application}/node")):
        time.sleep(0.1)
    return yarn.run("dxgb", "yarn", "status", application).stdout


def submit(*arguments, environment=THIS_ENVIRONMENT, workers=1):
    return ["dxgb", "yarn", "submit", "--environment", environment, "--workers", str(workers), *arguments]
