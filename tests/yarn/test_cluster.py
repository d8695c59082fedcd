"""`YarnCluster` on the minicluster. Each session runs in a process of its own, inside its network."""

import sys
from pathlib import Path

import pytest

from tests.yarn.conftest import ON_HADOOP, THIS_ENVIRONMENT

pytestmark = ON_HADOOP


@pytest.mark.parametrize("session", ["scaling_and_security", "failures"])
def test_session(yarn, session):
    command = [sys.executable, "-m", "tests.yarn.sessions", session, THIS_ENVIRONMENT]
    done = yarn.run(*command, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("finished\n")
    assert "Traceback" not in done.stderr
