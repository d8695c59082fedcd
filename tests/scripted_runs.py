"""Events of made-up runs, for what needs no cluster or would need a hundred workers."""

import math
from dataclasses import dataclass, replace

from dxgb import events
from dxgb.events import Phase
from dxgb.report.record import RunRecord
from dxgb.report.summary import summarize
from dxgb.report.watching import event_log

START = 1_800_000_000.0
HOSTILE = "</script><img src=x onerror=window.hacked=1> $$\\frac{a}{b}$$ [/bold] {{7*7}} @x &lt; é"


@dataclass(frozen=True)
class Worker:
    computing: float = 9.5  # of the attempt's seconds; it waits for the rest
    rows: int = 100_000
    threads: int = 1
    peak_memory: int = 2**29
    validation: float = 0.0
    checkpoints: float = 0.0
    in_user_code: bool = False


def address(number):
    return f"tcp://127.0.0.1:{40000 + number}"


class Script:
    """Builds a run's events against a clock of its own."""

    def __init__(self, params=None, rounds=10, checkpoint=None, old_rounds=0, sets=("valid",)):
        self.now, self.events, self.sets, self._attempts = START, [], sets, 0
        self.say(events.RunStarted(params or {}, rounds, checkpoint))
        self.phase(Phase.LOADING, 0.2)
        self.say(events.DataSurveyed(200_000, 12, 8, dict.fromkeys(sets, 1000), old_rounds))

    def say(self, event, then=0.0):
        self.events.append(replace(event, time=self.now))
        self.now += then
        return self

    def phase(self, phase, seconds):
        return self.say(events.PhaseStarted(phase), seconds)

    def attempt(self, workers=(Worker(), Worker()), seconds=10.0, rounds=range(10), reports=10):
        self._attempts += 1
        shares = tuple(
            events.RankShare(address(n), worker.rows, worker.rows * 48, 0, worker.threads, 2**31)
            for n, worker in enumerate(workers)
        )
        self.say(events.AttemptStarted(self._attempts, rounds.start, shares, len(workers)))
        self.phase(Phase.BINNING, 0.3).phase(Phase.BOOSTING, 0)
        for report in range(1, reports + 1):
            self.now += seconds / reports
            done = len(rounds) * report // reports
            for number in rounds[len(rounds) * (report - 1) // reports : done]:
                self.say(events.RoundFinished(number, seconds / len(rounds), self._scores(number)))
            for number, worker in enumerate(workers):
                status = _status(worker, seconds, report / reports, rounds.start + done)
                self.say(events.RankReported(self._attempts, address(number), status))
        return self

    def lose(self, number, cause="it died"):
        self.say(events.AttemptFailed(self._attempts, (address(number),), cause))
        return self.phase(Phase.RECOVERY, 2)

    def end(self, model=None, error=None):
        return self.say(events.RunEnded(model, error))

    def play(self, verbose_eval=False):
        log = event_log(verbose_eval, None)
        for event in self.events:
            log.emit(event)

    def figures(self):
        record = RunRecord(self.events[0])
        for event in self.events[1:]:
            record.add(event)
        return summarize([record])["runs"][0]

    def _scores(self, number):
        """Each set's curve is lowest at round 6."""
        return {name: {"rmse": n + 1 + math.log((number + 1) / 7) ** 2} for n, name in enumerate(self.sets)}


def _status(worker, seconds, part, rounds):
    spent = {
        Phase.BINNING: 0.2,
        Phase.MARGINS: 0.1,
        Phase.BOOSTING: part * (seconds - worker.validation - worker.checkpoints),
        Phase.VALIDATION: part * worker.validation,
        Phase.CHECKPOINTS: part * worker.checkpoints,
    }
    waiting = part * (seconds - worker.computing)
    return events.RankStatus(Phase.BOOSTING, rounds, spent, waiting, worker.in_user_code, worker.peak_memory)
