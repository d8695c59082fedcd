"""The boosting loop that every rank runs inside the collective."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cloudpickle
import xgboost

from dxgb.data.fields import MARGIN
from dxgb.data.schema import Array
from dxgb.data.shard import Shard
from dxgb.errors import StaleCheckpointError, WrongModelError
from dxgb.events import Phase, Scores
from dxgb.model.document import Document, from_bytes, to_bytes
from dxgb.model.verification import MarginSample, SampledRows, verify
from dxgb.model.view import EarlyStopping, ModelView
from dxgb.protocol.assembly import assemble
from dxgb.protocol.attempt import AttemptSpec, RankResult
from dxgb.protocol.rounds import Segment
from dxgb.worker import user_code
from dxgb.worker.grower import Grower
from dxgb.worker.meter import Meter
from dxgb.worker.peers import Peers
from dxgb.worker.preparation import RankInputs
from dxgb.worker.validation import Validation

_SEGMENT_SECONDS = 0.5
_EARLY_CHECK = 2  # after so many rounds of an attempt, so that a fault does not cost a whole run
_SEGMENT_SHARE = 0.01  # of the time, at most


class BoostingLoop:
    """One rank's rounds of one attempt. The first passes finished ones to `send`; `check` raises to stop."""

    def __init__(
        self,
        spec: AttemptSpec,
        inputs: RankInputs,
        peers: Peers,
        meter: Meter,
        send: Callable[[Segment], None],
        check: Callable[[], None],
    ) -> None:
        self._spec, self._inputs, self._peers, self._meter = spec, inputs, peers, meter
        self._send, self._check = send, check
        self._plan = plan = spec.plan
        self._user_code = code = inputs.user_code
        self._grower = Grower(spec, inputs, code.objective and partial(self._call, code.objective))
        self._sampled = SampledRows(inputs.train, "the training data")
        self._stopping = EarlyStopping(plan.early_stopping_rounds, plan.maximize, plan.old_rounds)
        notes = {**plan.attributes, **(spec.resumed.attributes if spec.resumed else {})}
        self._view = ModelView(
            self._grower.booster, partial(peers.alone, self._assemble), plan.old_rounds, notes
        )
        self._callbacks = user_code.Callbacks(code.callbacks, self._view, self._stopping, self._call)
        self._gradients: list[float] = []
        self._state: dict[str, Any] = {}  # what a segment records, as of the last finished round
        self._scores: list[Scores] = []
        self._seconds: list[float] = []
        self._sent, self._next_segment = 0, time.perf_counter() + _SEGMENT_SECONDS

    def run(self) -> RankResult:
        self._callbacks.before_training()
        if self._plan.checkpoint_key and self._plan.has_objective:
            self._gradients = self._probe_objective()
        if self._spec.resumed is not None:
            self._callbacks.replay(self._spec.resumed)
        if self._spec.resumed is not None and self._spec.from_checkpoint:
            self._check_code(self._spec.resumed)
        self._meter.count_waiting()
        try:
            for number in range(self._spec.first_round, self._plan.rounds):
                self._check()
                if self._stopping.reached or self._round(number):
                    break
                if time.perf_counter() > self._next_segment:
                    self._send_rounds(self._sent)
        except WrongModelError, StaleCheckpointError:
            raise
        except Exception:
            if not self._plan.native:  # dart may be halfway through reweighting its trees
                self._send_rounds(self._sent)
            raise
        return self._finish()

    def margins_to_keep(self) -> dict[Shard, Array | None] | None:
        """After `run`: each shard's final margins, if a later warm start on this data could use them."""
        if not (self._plan.data_is_kept and self._grower.grown) or self._plan.native:
            return None
        validated = {self._inputs.validation[name]: each.margins for name, each in self._validation.items()}
        return validated | {self._inputs.train: self._grower.margins()}

    def close(self) -> None:
        """The view refers back to the loop, which would keep the matrix until the next collection."""
        del self._view, self._grower, self._callbacks

    def _round(self, number: int) -> bool:
        """Returns whether a callback asks to stop."""
        began = time.perf_counter()
        with self._meter.phase(Phase.BOOSTING):
            if self._callbacks and self._ask_callbacks("before_iteration", number):
                return True
            self._grower.grow(self._plan.old_rounds + number)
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
        names = self._inputs.validation
        return {
            name: Validation(name, self._plan, self._inputs, self._peers, self._outputs) for name in names
        }

    @cached_property
    def _outputs(self) -> int:
        return self._grower.margins().size // self._inputs.train.rows

    def _probe_objective(self) -> list[float]:
        """On a copy, so that an objective which counts its calls is not put off."""
        objective = partial(self._call, self._peers.alone(cloudpickle.loads, self._plan.user_code).objective)
        sums = user_code.gradient_sums(objective, self._inputs.train, self._inputs.matrix, self._outputs)
        return list(self._peers.sum(sums).tolist())

    def _check_code(self, checkpoint: Segment) -> None:
        user_code.check_objective(checkpoint, self._gradients, self._plan.rows)
        if self._user_code.metric is not None:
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
            self._send(Segment(self._spec.first_round + since, model, *rounds, final=final, **self._state))
        self._sent, now = done, time.perf_counter()
        self._next_segment = now + min(4, max(_SEGMENT_SECONDS, (now - began) / _SEGMENT_SHARE))

    def _finish(self) -> RankResult:
        samples = self._samples()
        model = self._callbacks.after_training()
        self._state["attributes"] = dict(self._view.notes)
        self._send_rounds(0, final=True)  # in one piece, which spares the client the splicing
        replaced = self._peers.leads and model is not self._view
        return RankResult(
            replacement=self._peers.alone(to_bytes, model) if replaced else None, samples=samples
        )

    def _verify_new_trees(self) -> None:
        sample = self._sampled.sample(self._inputs.margins[self._inputs.train], self._grower.margins())
        self._peers.alone(verify, self._grower.booster, sample)

    def _samples(self) -> list[MarginSample]:
        train = self._inputs.train
        if not self._grower.grown:
            return []
        samples = [self._sampled.sample(train.fields.get(MARGIN), self._grower.margins())]
        for name, validation in self._validation.items():
            shard = self._inputs.validation[name]
            if shard is not train and validation.margins is not None:
                rows = SampledRows(shard, f'the validation set "{name}"')
                samples.append(rows.sample(shard.fields.get(MARGIN), validation.margins))
        return samples

    @cached_property
    def _old(self) -> Document | None:
        return None if self._inputs.old_model is None else Document.of(from_bytes(self._inputs.old_model))

    def _assemble(self, view: ModelView) -> xgboost.Booster:
        resumed = self._spec.resumed if view.rounds > self._plan.old_rounds else None
        parts = [resumed.model] if resumed else []
        parts += [self._grower.trees(0, self._grower.grown)] if self._grower.grown else []
        if not parts and self._old is None:
            return self._grower.booster
        booster = assemble(self._plan, self._old, parts, view.notes)
        booster.set_param({"nthread": self._inputs.threads})
        booster.save_config()  # configures it now, outside the collective
        return booster
