"""A checkpoint must notice a changed objective, and only that."""

import subprocess
import sys

import pytest

PROGRAM = """
import dataclasses, functools, logging, sys
import cloudpickle, numpy as np
import settings
from dxgb.boosting.fingerprint import fingerprint

class Config:
    alpha = settings.ALPHA
    @staticmethod
    def read():
        return ALPHA

class Base:
    def scale(self):
        return ALPHA

class Derived(Base):
    log = logging.getLogger("mine")
    def __call__(self):
        return self.scale()

@dataclasses.dataclass(slots=True)
class Slots:
    alpha: float
    def __call__(self):
        return np.exp(self.alpha)

def recursive(n):
    return recursive(n - 1) if n in {"a", "b", "c"} else [lambda: ALPHA]

ALPHA = settings.ALPHA
for hook in [
    lambda: Config.alpha, lambda: settings.ALPHA, Config.read, Derived(), Derived().scale, Slots(ALPHA),
    recursive, functools.partial(pow, ALPHA),
]:
    before = fingerprint(hook)
    cloudpickle.dumps(hook)
    assert fingerprint(hook) == before
    print(before)
"""


@pytest.fixture
def fingerprints(tmp_path):
    def run(folder, alpha):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "settings.py").write_text(f"ALPHA = {alpha}")
        (script := tmp_path / folder / "job.py").write_text(PROGRAM)
        return subprocess.check_output([sys.executable, script], text=True).splitlines()

    return run


def test_a_constant_counts_however_it_is_reached_and_the_process_does_not(fingerprints):
    first, again, changed = fingerprints("a", 1.5), fingerprints("b", 1.5), fingerprints("c", 0.5)
    assert first == again
    assert [one != other for one, other in zip(first, changed, strict=True)] == [True] * 8
