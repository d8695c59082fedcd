"""Real signals for real workers, at chosen moments."""

import os
import signal
import sys
import time
from functools import reduce
from pathlib import Path

import xgboost


def once(marker):
    """True for the first caller, in any process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def strike(marker, number=signal.SIGKILL):
    """Signal the calling worker, unless that has been done. The marker gets its process id."""
    if once(marker):
        Path(marker).write_text(str(os.getpid()))
        os.kill(os.getpid(), number)


class AtRounds(xgboost.callback.TrainingCallback):
    """Calls `action(round)` on one rank (or the last there is) before each of `rounds`."""

    def __init__(self, rounds, action, rank=0, pause=0.0):
        self.rounds, self.action, self.rank, self.pause = rounds, action, rank, pause

    def before_iteration(self, model, epoch, evals_log):
        time.sleep(self.pause)
        mine = xgboost.collective.get_rank() == min(self.rank, xgboost.collective.get_world_size() - 1)
        if mine and epoch in self.rounds:
            self.action(epoch)
        return False


class KillWithin(xgboost.callback.TrainingCallback):
    """Kills the last rank at the end of a round, when all ranks are sure to have finished the one before."""

    def __init__(self, number, marker=None):
        self.number, self.marker = number, marker

    def after_iteration(self, model, epoch, evals_log):
        last = xgboost.collective.get_rank() == xgboost.collective.get_world_size() - 1
        if last and epoch == self.number and (self.marker is None or once(self.marker)):
            os.kill(os.getpid(), signal.SIGKILL)


def kill_at(folder, rounds, rank=0, number=signal.SIGKILL, pause=0.0):
    return AtRounds(rounds, lambda epoch: strike(Path(folder, f"struck-{epoch}"), number), rank, pause)


def raise_at(number, error, rank=0, pause=0.0):
    def action(_):
        raise error

    return AtRounds([number], action, rank, pause)


def paced(seconds):
    return AtRounds([], None, pause=seconds)


def strike_in(client, target, marker, number=signal.SIGKILL):
    """Strike the first worker that calls the function or method `target`."""

    def plant():
        module, (*owners, name) = sys.modules[target.__module__], target.__qualname__.split(".")
        owner = reduce(getattr, owners, module)
        original = getattr(owner, name)

        def striking(*arguments, **options):
            setattr(owner, name, original)
            strike(marker, number)
            return original(*arguments, **options)

        setattr(owner, name, striking)

    client.run(plant)
