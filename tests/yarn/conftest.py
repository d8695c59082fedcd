import os
import sys
import time
from contextlib import contextmanager

import pytest

from tests.yarn.minicluster import CACHE, minicluster, what_is_missing

THIS_ENVIRONMENT = f"python://{sys.executable}"
# The first test to run also waits for Hadoop to start.
ON_HADOOP = [pytest.mark.yarn, pytest.mark.timeout(400)]
SLEEPER = "import time; print('started'); time.sleep(300)"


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
def hadoop(tmp_path_factory):
    if missing := what_is_missing():
        pytest.skip(missing)
    with minicluster(tmp_path_factory.mktemp("hadoop")) as running:
        yield running


@pytest.fixture
def yarn(hadoop, tmp_path, monkeypatch):
    """The minicluster, used from an empty folder. A test must leave no application running."""
    monkeypatch.chdir(tmp_path)
    yield hadoop
    until(lambda: not hadoop.containers())
    uploads = "import fsspec; print(fsspec.filesystem('hdfs').glob('/user/*/.skein/*'))"
    assert hadoop.run(sys.executable, "-c", uploads).stdout == "[]\n", "uploaded files were left"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"this did not happen within {seconds} s"
        time.sleep(0.1)


def status_at_the_end(yarn, application):
    until(lambda: f"ApplicationSummary: appId={application}," in yarn.log())
    return yarn.run("dxgb", "yarn", "status", application).stdout


def submit(*arguments, environment=THIS_ENVIRONMENT, workers=1):
    return ["dxgb", "yarn", "submit", "--environment", environment, "--workers", str(workers), *arguments]


@contextmanager
def running(yarn, command):
    """A client that runs beside the test. If the test fails, it still ends its application."""
    with yarn.start(*command) as client:
        try:
            yield client
        finally:
            client.terminate()
