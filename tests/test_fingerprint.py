"""A checkpoint must notice a changed objective, and only that."""

import subprocess
import sys

import pytest

PROGRAM = """
import dataclasses, datetime, functools, logging, math, operator, os, threading
import cloudpickle, numpy as np, pandas as pd, scipy.special, sklearn.metrics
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
        return self.scale(), self.log, sklearn.metrics.roc_auc_score, scipy.special.expit
    def never_called(self):
        return STARTED

@dataclasses.dataclass(slots=True)
class Slots:
    alpha: float
    def __call__(self):
        return np.exp(self.alpha)

def recursive(n):
    return recursive(n - 1) if n in {"a", "b", "c"} else [lambda: ALPHA]

@functools.cache
def cached():
    return ALPHA, LOCK

def holding(one, other):
    value = one if ALPHA > 1 else other
    return lambda: value

ALPHA, STARTED, LOCK = settings.ALPHA, os.getpid(), threading.Lock()
print(fingerprint(cached))
for hook in [
    lambda: Config.alpha, lambda: settings.ALPHA, Config.read, Derived(), Derived().scale, Slots(ALPHA),
    recursive, functools.partial(pow, ALPHA), holding({min, max, recursive}, {min}),
    holding(pd.Series({0: 1, 1: 9}), pd.Series({1: 1, 0: 9})), holding({0: 1}.get, {0: 9}.get),
    holding(operator.gt, operator.lt), holding(math.exp, math.log), holding(np.exp, np.log),
    holding(*map(np.random.default_rng, (0, 1))),
    holding(datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
    holding(np.zeros((2, 3)), np.zeros((3, 2))),
    holding(pd.DataFrame({"a": [[1]]}), pd.DataFrame({"b": [[1]]})),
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
    assert [one != other for one, other in zip(first, changed, strict=True)] == [True] * 19
