"""The boosting loop that every rank runs inside the collective."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cloudpickle
import xgboost

from dxgb.boosting import user_code
from dxgb.boosting.callbacks import ModelView, Stopping
from dxgb.boosting.document import Document, from_bytes, to_bytes
from dxgb.boosting.grower import Grower
from dxgb.boosting.job import Job, Segment
from dxgb.boosting.meter import Meter, queued_seconds
from dxgb.boosting.peers import Peers
from dxgb.boosting.preparation import Prepared, Start
from dxgb.boosting.throttle import Throttle
from dxgb.boosting.validation import Validation
from dxgb.boosting.verification import MarginSample, SampledRows, verify
from dxgb.data.fields import MARGIN
from dxgb.data.schema import Array
from dxgb.errors import StaleCheckpointError, WrongModelError
from dxgb.events import Phase, Scores

_SEGMENT_SECONDS = 0.5
_EARLY_CHECK = 2  # after so many rounds of an attempt, so that a fault does not cost a whole run
_SEGMENT_SHARE = 0.01  # of the time, at most


@dataclass(frozen=True)
class Finish:
    margins: Array | None  # of the training rows
    validation_margins: dict[str, Array | None]
    replacement: bytes | None  # the model that a callback returned in place of the trained one
    samples: list[MarginSample]  # for the client to check the whole model with


class Loop:
    """The first rank passes finished rounds to `send`. `check` raises to stop the work."""

    def __init__(
        self,
        job: Job,
        start: Start,
        ready: Prepared,
        peers: Peers,
        meter: Meter,
        send: Callable[[Segment], None],
        check: Callable[[], None],
    ) -> None:
        self._job, self._start, self._ready, self._peers, self._meter = job, start, ready, peers, meter
        self._send, self._check = send, check
        self._hooks = ready.hooks
        objective = self._hooks.objective and partial(self._call, self._hooks.objective)
        self._grower = Grower(job, ready, objective)
        self._sampled = SampledRows(ready.train, "the training data")
        self._stopping = Stopping(job.early_stopping_rounds, job.maximize, job.old_rounds)
        notes = {**job.old_attributes, **(start.resumed.attributes if start.resumed else {})}
        self._view = ModelView(
            self._grower.booster, partial(peers.alone, self._assemble), job.old_rounds, notes
        )
        self._callbacks = user_code.Callbacks(self._hooks.callbacks, self._view, self._stopping, self._call)
        self._gradients: list[float] = []
        self._state: dict[str, Any] = {}  # what a segment records, as of the last finished round
        self._throttle = Throttle(ready.threads, ready.threads, time.perf_counter(), queued_seconds())
        self._scores: list[Scores] = []
        self._seconds: list[float] = []
        self._sent, self._next_segment = 0, time.perf_counter() + _SEGMENT_SECONDS

    def run(self) -> Finish:
        self._callbacks.before_training()
        if self._job.is_checkpointed and self._job.has_objective:
            self._gradients = self._probe_objective()
        if self._start.resumed is not None:
            self._callbacks.replay(self._start.resumed)
        if self._start.resumed is not None and self._start.from_checkpoint:
            self._check_code(self._start.resumed)
        self._meter.count_waiting()
        try:
            for number in range(self._start.first_round, self._job.rounds):
                self._check()
                if self._stopping.reached or self._round(number):
                    break
                if time.perf_counter() > self._next_segment:
                    self._send_rounds(self._sent)
        except WrongModelError, StaleCheckpointError:
            raise
        except Exception:
            if not self._job.recipe.native:  # dart may be halfway through reweighting its trees
                self._send_rounds(self._sent)
            raise
        return self._finish()

    def close(self) -> None:
        """The view refers back to the loop, which would keep the matrix until the next collection."""
        del self._view, self._grower, self._callbacks

    def _round(self, number: int) -> bool:
        """Returns whether a callback asks to stop."""
        began = time.perf_counter()
        with self._meter.phase(Phase.BOOSTING):
            if self._callbacks and self._ask_callbacks("before_iteration", number):
                return True
            # Setting a parameter makes XGBoost talk to its peers, so only a lone rank may.
            if self._peers.count == 1 and self._throttle.adjust(began, queued_seconds()):
                self._grower.booster.set_param({"nthread": self._throttle.threads})
            self._grower.grow(self._job.old_rounds + number)
            if self._grower.grown == _EARLY_CHECK:
                self._verify_new_trees()
        self._view.rounds += 1
        with self._meter.phase(Phase.VALIDATION):
            self._scores.append({name: each.score(self._grower) for name, each in self._validation.items()})
            self._stopping.record(self._scores[-1], self._view)
        with self._meter.phase(Phase.BOOSTING):
            # Even with no callback: only after this exchange may the round reach a checkpoint.
            stop = self._ask_callbacks("after_iteration", number)
        self._meter.rounds += 1
        self._meter.count_waiting()
        self._state = {
            "attributes": dict(self._view.notes),
            "settings": dict(self._view.settings),
            "footprint": self._callbacks.footprint(self._gradients),
        }
        self._seconds.append(time.perf_counter() - began)
        return stop

    @cached_property
    def _validation(self) -> dict[str, Validation]:
        names = self._ready.validation
        return {name: Validation(name, self._job, self._ready, self._peers, self._outputs) for name in names}

    @cached_property
    def _outputs(self) -> int:
        return self._grower.margins().size // self._ready.train.rows

    def _probe_objective(self) -> list[float]:
        """On a copy, so that an objective which counts its calls is not put off."""
        objective = partial(self._call, self._peers.alone(cloudpickle.loads, self._job.hooks).objective)
        sums = user_code.gradient_sums(objective, self._ready.train, self._ready.matrix, self._outputs)
        return list(self._peers.sum(sums).tolist())

    def _check_code(self, checkpoint: Segment) -> None:
        user_code.check_objective(checkpoint, self._gradients, self._job.rows)
        if self._hooks.metric is not None:
            user_code.check_scores(
                checkpoint, {n: each.score(self._grower) for n, each in self._validation.items()}
            )
        if self._peers.leads:  # the footprint is that of its callbacks
            self._callbacks.check_against(checkpoint)

    def _ask_callbacks(self, method: str, number: int) -> bool:
        return self._peers.any(self._callbacks.ask(method, number))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._meter.own_work(user_code=True):
            return function(*arguments)

    def _send_rounds(self, since: int, *, final: bool = False) -> None:
        began, done = time.perf_counter(), len(self._seconds)
        if not self._peers.leads or done == since:
            return
        with self._meter.phase(Phase.CHECKPOINTS):
            model = self._peers.alone(self._grower.trees, since, done)
            rounds = self._scores[since:done], self._seconds[since:]
            self._send(Segment(self._start.first_round + since, model, *rounds, final=final, **self._state))
        self._sent, now = done, time.perf_counter()
        self._next_segment = now + min(4, max(_SEGMENT_SECONDS, (now - began) / _SEGMENT_SHARE))

    def _finish(self) -> Finish:
        samples = self._samples()
        model = self._callbacks.after_training()
        self._state["attributes"] = dict(self._view.notes)
        self._send_rounds(0, final=True)  # in one piece, which spares the client the splicing
        replaced = self._peers.leads and model is not self._view
        reusable = self._job.data_is_kept and self._grower.grown and not self._job.recipe.native
        return Finish(
            self._grower.margins() if reusable else None,
            {name: validation.margins for name, validation in self._validation.items()} if reusable else {},
            self._peers.alone(to_bytes, model) if replaced else None,
            samples,
        )

    def _verify_new_trees(self) -> None:
        sample = self._sampled.sample(self._ready.margins, self._grower.margins())
        self._peers.alone(verify, self._grower.booster, sample)

    def _samples(self) -> list[MarginSample]:
        train = self._ready.train
        if not self._grower.grown:
            return []
        samples = [self._sampled.sample(train.fields.get(MARGIN), self._grower.margins())]
        for name, validation in self._validation.items():
            shard, _ = self._ready.validation[name]
            if shard is not train and validation.margins is not None:
                rows = SampledRows(shard, f'the validation set "{name}"')
                samples.append(rows.sample(shard.fields.get(MARGIN), validation.margins))
        return samples

    @cached_property
    def _old(self) -> Document | None:
        return None if self._start.old is None else Document.of(from_bytes(self._start.old))

    def _assemble(self, view: ModelView) -> xgboost.Booster:
        resumed = self._start.resumed if view.rounds > self._job.old_rounds else None
        parts = [resumed.model] if resumed else []
        parts += [self._grower.trees(0, self._grower.grown)] if self._grower.grown else []
        if not parts and self._old is None:
            return self._grower.booster
        booster = self._job.assemble(self._old, [from_bytes(part) for part in parts], view.notes)
        booster.set_param({"nthread": self._ready.threads})
        booster.save_config()  # configures it now, outside the collective
        return booster
