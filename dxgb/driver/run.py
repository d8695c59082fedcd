"""One training from start to end, through any number of lost workers. `dxgb/client.py` calls its steps."""

import asyncio
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import xgboost
from distributed import Client

from dxgb import config, scratch
from dxgb.data import bins
from dxgb.data.matrix import Storage
from dxgb.driver import params
from dxgb.driver.assignment import assign
from dxgb.driver.attempt import Attempt
from dxgb.driver.checkpoint import Checkpoint
from dxgb.driver.checkpoint_folder import CheckpointFolder
from dxgb.driver.loading import RunData, load, remember_margins, remember_placements
from dxgb.driver.planning import make_plan
from dxgb.driver.recovery import RestartBudget
from dxgb.driver.request import Request
from dxgb.driver.rounds import FinishedRounds
from dxgb.driver.session import Session
from dxgb.driver.sizing import why_paged
from dxgb.errors import (
    AttemptError,
    ChangedDataError,
    ClusterError,
    RecoveryError,
    StaleCheckpointError,
    WrongModelError,
)
from dxgb.events import AttemptFailed, DataSurveyed, EventLog, History, Notice, Phase
from dxgb.model import inheritance, old_model
from dxgb.model.document import to_bytes
from dxgb.model.old_model import OldModel
from dxgb.model.params import max_bin
from dxgb.protocol.attempt import AttemptSpec
from dxgb.protocol.plan import TrainingPlan
from dxgb.protocol.workers import WorkerInfo


@dataclass(frozen=True)
class Outcome:
    """What a run gives back."""

    model: xgboost.Booster
    history: History
    warnings: list[str]  # XGBoost's


class Run:
    """One call of `train`. It holds what lasts between attempts: the session, the rounds and the failures."""

    def __init__(
        self,
        client: Client,
        request: Request,
        old: OldModel | None,
        folder: CheckpointFolder | None,
        log: EventLog,
    ) -> None:
        self._request, self._old, self._folder, self._log = request, old, folder, log
        # This refuses a wrong old model before any data is read.
        self._params = params.inherit(request.params, old)
        self._session = Session(client, log, [dataset.token for dataset in request.temporary])
        self._rounds: FinishedRounds | None = None
        self._checkpoint: Checkpoint | None = None
        self._attempt = -1  # the number of the current one, which begins with loading
        self._failures: list[AttemptError] = []
        self._budget = RestartBudget(int(config.setting("restarts")))
        self._digests: list[str] = []  # of the data sets, as they were first loaded
        self._data_changed = False  # a rank has found a block to differ from its summary
        self._known: dict[str, WorkerInfo] = {}  # the workers before the latest loss
        self._notices: set[str] = set()

    @classmethod
    async def open(cls, client: Client, request: Request, log: EventLog) -> Self:
        """Read the old model and try the checkpoint folder."""
        log.enter(Phase.LOADING)
        old = None if request.old_model is None else await asyncio.to_thread(OldModel, request.old_model)
        folder = (
            None
            if request.checkpoint is None
            else await asyncio.to_thread(CheckpointFolder, request.checkpoint)
        )
        return cls(client, request.with_missing_of(old), old, folder, log)

    async def supervise(self, steps: Coroutine[Any, Any, FinishedRounds]) -> Outcome:
        """Do the steps under the session's watch, and make a model of their rounds, however they end."""
        try:
            rounds = await self._session.supervise(steps)
            self._log.enter(Phase.FINISHING)
            outcome = await asyncio.to_thread(self._outcome, rounds)
        except BaseException as error:
            await self._fail(error)
        finally:
            for dataset in self._request.temporary:
                dataset.close()
        if self._checkpoint is not None:
            await self._checkpoint.flush(succeeded=True)
        return outcome

    async def clean_worker_space(self) -> None:
        """Wait for the workers, check their versions, and remove dead ones' scratch folders."""
        session, wanted = self._session, bool(config.setting("clean-up"))
        await session.require_workers(self._request.n_workers or 1)
        self._known = dict(session.workers)
        self._log.enter(Phase.CLEAN_UP)
        freed = await asyncio.to_thread(scratch.sweep, scratch.default_places() if wanted else [])
        with suppress(AttemptError):
            freed += await session.greet(session.workers, wanted)
        if freed:
            self._notify(str(freed))

    async def load(self) -> RunData:
        """Have every block on some worker. After a loss this computes only the blocks that have gone."""
        while True:
            self._attempt += 1
            self._log.enter(Phase.RECOVERY if self._failures else Phase.LOADING)
            try:
                return await self._load()
            except AttemptError as failure:
                await self.recover(failure)

    async def plan(self, data: RunData) -> TrainingPlan:
        self._log.enter(Phase.BINNING)
        train, others = data.train.summary, {name: each.summary for name, each in data.validation.items()}
        tags = data.train.margin_tags
        plan = await asyncio.to_thread(make_plan, self._request, self._old, train, others, tags)
        self._log.emit(
            DataSurveyed(
                plan.rows, plan.schema.width, len(train.extents), plan.validation_rows, plan.old_rounds
            )
        )
        if (
            self._old
            and not self._old.knows_params
            and (defaults := inheritance.defaults_in_use(self._params))
        ):
            self._notify(f"The old model records no parameters, so XGBoost's defaults apply: {defaults}.")
        if plan.one_rank_because and len(self._session.workers) > 1:
            self._notify(f"Training on one worker, because {plan.one_rank_because}.")
        return plan

    async def restore(self, plan: TrainingPlan) -> FinishedRounds:
        """The rounds that are finished at the start: those of this run's checkpoint, or none."""
        old = await asyncio.to_thread(self._old.for_ranks, plan.schema, plan.native) if self._old else None
        rounds = FinishedRounds(plan, old, self._log)
        if self._folder is not None and plan.checkpoint_key is not None:
            self._checkpoint = Checkpoint(self._folder, plan.checkpoint_key, rounds, self._log)
            await self._checkpoint.restore(has_user_code=any(self._request.user_code))
        self._rounds = rounds
        await self._await_replacements()  # for workers lost while loading, which Dask alone got over
        return rounds

    async def new_attempt(self, data: RunData, rounds: FinishedRounds) -> Attempt:
        """Lease workers and deal the rows out to them."""
        assignment = await assign(self._session, rounds.plan, data, after_loss=bool(self._failures))
        remember_placements(assignment.placements)
        if assignment.storage is Storage.PAGED:
            self._notify(why_paged(assignment.ranks, assignment.work))
        spec = AttemptSpec(
            run=self._session.run,
            number=self._attempt,
            plan=rounds.plan,
            resumed=await asyncio.to_thread(rounds.resume_point),
            from_checkpoint=self._checkpoint is not None and self._checkpoint.was_restored,
            storage=assignment.storage,
            disk_bytes=assignment.disk_bytes,
            reorder=assignment.reorder,
        )
        return Attempt(self._session, spec, assignment, rounds, self._checkpoint)

    async def recover(self, failure: AttemptError) -> None:
        """Get ready for another attempt, or raise `RecoveryError` if too many have failed."""
        if isinstance(failure, StaleCheckpointError) and self._rounds and self._checkpoint:
            self._notify(f"The checkpoint is of other code ({failure}): starting anew.")
            await self._checkpoint.discard()
            self._rounds.segments = []
            return
        self._failures.append(_without_frames(failure))
        self._data_changed = isinstance(failure, ChangedDataError)
        self._log.emit(AttemptFailed(self._attempt, failure.workers, str(failure)))
        if self._rounds and self._rounds.complete:
            return
        self._log.enter(Phase.RECOVERY)
        if not self._budget.allows_another(self._rounds.count if self._rounds else 0):
            raise RecoveryError(
                f"{self._budget.spent} attempts in a row failed (see dxgb.restarts)"
            ) from None
        await self._await_replacements()

    async def _load(self) -> RunData:
        request, client = self._request, self._session.client
        anew, self._data_changed = self._data_changed, False
        points = dict.fromkeys(request.validation.values(), 0) | {
            request.train: bins.resolution(max_bin(self._params))
        }
        loads = {each: asyncio.ensure_future(load(client, each, points[each], anew=anew)) for each in points}
        try:
            digests = [each.summary.digest for each in await asyncio.gather(*loads.values())]
        except Exception as error:
            if self._rounds is None or isinstance(error, ClusterError):
                raise
            raise RecoveryError(f"the lost data could not be computed again ({error!r})") from error
        finally:
            for loading in loads.values():
                loading.cancel()
        self._digests = self._digests or digests
        if digests != self._digests:
            raise RecoveryError("the data came out with other rows when it was computed again")
        validation = {name: loads[dataset].result() for name, dataset in request.validation.items()}
        return RunData(loads[request.train].result(), validation)

    async def _await_replacements(self) -> None:
        """A nanny replaces its worker within seconds, which beats dealing the rows out anew."""
        present = await self._session.refresh()
        if any(worker.has_nanny and address not in present for address, worker in self._known.items()):
            any_will_do = not (self._rounds and self._rounds.plan.on_gpu)  # the others may have no GPU
            wanted = min(len(self._known), (any_will_do and self._request.n_workers) or len(self._known))
            await self._session.await_workers(wanted, config.timeout("replacement"))
        await self._session.require_workers(1)
        self._known = dict(self._session.workers)

    def _notify(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._log.emit(Notice(text))

    def _outcome(self, rounds: FinishedRounds) -> Outcome:
        if (model := rounds.model()) is None:
            raise ClusterError(
                "A callback stopped the training before its first round, so there is no model."
            )
        if self._request.keeps_data and rounds.replacement is None:
            # The workers keep this model's margins under the run's name, for a warm start from it.
            remember_margins(self._request.train, old_model.digest(to_bytes(model)), self._session.run)
        return Outcome(model, rounds.history(), list(rounds.warnings))

    async def _fail(self, error: BaseException) -> NoReturn:
        """Save what is finished. If the cluster is at fault, hand over the model so far."""
        is_wrong = isinstance(error, WrongModelError)
        if self._checkpoint is not None:
            await (self._checkpoint.discard() if is_wrong else self._checkpoint.flush(succeeded=False))
        if is_wrong or not isinstance(error, ClusterError):
            raise error
        failure = self._after_losses(error) if isinstance(error, RecoveryError) or self._failures else error
        if self._rounds is not None:
            failure.model = await asyncio.to_thread(self._rounds.model)
        raise failure from error.__cause__

    def _after_losses(self, error: ClusterError) -> RecoveryError:
        rounds = self._rounds.count if self._rounds else 0
        losses = [failure for failure in self._failures if failure.workers]
        causes = dict.fromkeys(map(str, [*losses[-1:], *self._failures[-1:]]))
        last = f" Before that, {', and '.join(causes)}." if causes else ""
        if self._request.user_code.callbacks and not losses:
            last += " A callback that makes a DMatrix or loads a model must do so on every rank."
        return RecoveryError(
            f"Training stopped after {rounds} of {self._request.rounds} rounds: "
            f"{str(error).rstrip('.')}.{last} "
            "See the workers' logs; this error's `model` holds the rounds so far."
        )


def _without_frames(failure: AttemptError) -> AttemptError:
    """A copy without tracebacks, which would keep the attempt's data until the next garbage collection."""
    error: BaseException | None = failure
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    return type(failure)(str(failure), failure.workers)
