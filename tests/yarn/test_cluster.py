"""`YarnCluster` on the stand-in. Each session runs in a process of its own, inside the stand-in's network."""

import sys
from pathlib import Path

import pytest

from tests.yarn.conftest import THIS_ENVIRONMENT

pytestmark = pytest.mark.yarn


@pytest.mark.parametrize("session", ["scaling_and_security", "failures"])
def test_session(yarn, session):
    done = yarn.run(sys.executable, Path(__file__).with_name("sessions.py"), session, THIS_ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("finished\n")
    assert "Traceback" not in done.stderr
