"""One training from start to end, through any number of lost workers."""

import asyncio
import traceback
from dataclasses import dataclass
from typing import NoReturn

import xgboost
from distributed import Client

from dxgb import config
from dxgb.boosting import old_model, parameters, recipe
from dxgb.boosting.agreement import agree
from dxgb.boosting.checkpoint import CheckpointFolder
from dxgb.boosting.document import to_bytes
from dxgb.boosting.job import History
from dxgb.boosting.ledger import Ledger
from dxgb.boosting.old_model import OldModel
from dxgb.boosting.request import Request
from dxgb.cluster import leasing
from dxgb.cluster.launcher import Launcher
from dxgb.cluster.recovery import RestartBudget
from dxgb.cluster.session import Session
from dxgb.cluster.sizing import WorkerInfo
from dxgb.cluster.supply import Supply
from dxgb.data import bins
from dxgb.data.dataset import Kept
from dxgb.errors import (
    AttemptError,
    ChangedDataError,
    ClusterError,
    RecoveryError,
    StaleCheckpointError,
    WrongModelError,
)
from dxgb.events import AttemptFailed, DataSurveyed, EventLog, Notice, Phase


@dataclass(frozen=True)
class Outcome:
    model: xgboost.Booster
    history: History
    warnings: list[str]


class Training:
    def __init__(self, client: Client, request: Request, log: EventLog) -> None:
        self._request, self._log = request, log
        self._session = Session(client, log)
        self._session.temporary = [dataset.token for dataset in request.temporary]
        self._train = Supply(client, request.train, "training", 0)
        others = {
            dataset: Supply(client, dataset, "validation", 0) for dataset in request.validation.values()
        }
        self._supplies = others | {request.train: self._train}
        self._validation = {name: self._supplies[dataset] for name, dataset in request.validation.items()}
        self._ledger: Ledger | None = None
        self._failures: list[AttemptError] = []
        self._known: dict[str, WorkerInfo] = {}

    async def run(self) -> Outcome:
        try:
            ledger = await self._session.supervise(self._steps())
            outcome = await asyncio.to_thread(self._outcome, ledger)
        except BaseException as error:
            await self._fail(error)
        finally:
            for dataset in self._request.temporary:
                dataset.kept = Kept()  # the session has told the workers
        await ledger.flush(succeeded=True)
        return outcome

    async def _steps(self) -> Ledger:
        request, session, log = self._request, self._session, self._log
        log.enter(Phase.LOADING)
        old, folder = await asyncio.to_thread(_open_files, request)
        params = recipe.inherit(request.params, old)  # what can be refused without the data is refused now
        self._train.points = bins.resolution(recipe.max_bin(params))
        if old is not None and not old.knows_params and (defaults := parameters.defaults_in_use(params)):
            log.emit(Notice(f"The old model records no parameters, so XGBoost's defaults apply: {defaults}."))
        await leasing.require_workers(session, request.n_workers or 1)
        self._known = dict(session.workers)
        log.enter(Phase.CLEAN_UP)
        await session.clean_up()
        budget = RestartBudget(int(config.setting("restarts")))
        launcher, attempt = None, 0
        while True:
            try:
                log.enter(Phase.RECOVERY if self._failures else Phase.LOADING)
                await self._load()
                if launcher is None or self._ledger is None:
                    self._ledger, launcher = await self._agree(old, folder)
                    await self._await_replacements()
                if self._ledger.finished or await launcher.attempt(attempt):
                    log.enter(Phase.FINISHING)
                    return self._ledger
            except StaleCheckpointError as reason:
                log.emit(Notice(f"The checkpoint is of other code ({reason}): starting anew."))
                if self._ledger is not None:
                    await self._ledger.discard()
            except AttemptError as failure:
                self._failures.append(_without_frames(failure))
                if isinstance(failure, ChangedDataError):
                    for supply in self._supplies.values():
                        supply.unload()
                log.emit(AttemptFailed(attempt, failure.workers, str(failure)))
                if self._ledger is not None and self._ledger.finished:
                    return self._ledger
                log.enter(Phase.RECOVERY)
                if not budget.allows_another(self._ledger.rounds if self._ledger else 0):
                    raise RecoveryError(
                        f"{budget.spent} attempts in a row failed (see dxgb.restarts)"
                    ) from None
                await self._await_replacements()
            attempt += 1

    async def _await_replacements(self) -> None:
        """A nanny replaces its worker within seconds, which beats dealing the rows out anew."""
        present = await self._session.refresh()
        if any(worker.has_nanny and address not in present for address, worker in self._known.items()):
            wanted = min(len(self._known), self._request.n_workers or len(self._known))
            await leasing.await_workers(self._session, wanted, config.timeout("replacement"))
        await leasing.require_workers(self._session, 1)
        self._known = dict(self._session.workers)

    async def _load(self) -> None:
        loads = [asyncio.ensure_future(supply.load()) for supply in self._supplies.values()]
        try:
            await asyncio.gather(*loads)
        except Exception as error:
            if self._ledger is None or isinstance(error, ClusterError):
                raise
            raise RecoveryError(f"the lost data could not be computed again ({error!r})") from error
        finally:
            for load in loads:
                load.cancel()

    async def _agree(self, old: OldModel | None, folder: CheckpointFolder | None) -> tuple[Ledger, Launcher]:
        self._log.enter(Phase.BINNING)
        summary, others = (
            self._train.summary,
            {name: supply.summary for name, supply in self._validation.items()},
        )
        agreement = await asyncio.to_thread(agree, self._request, old, summary, others)
        job = agreement.job
        self._log.emit(
            DataSurveyed(
                job.rows, job.schema.width, len(summary.extents), job.validation_rows, job.old_rounds
            )
        )
        ledger = Ledger(agreement, folder, self._log)
        await ledger.restore(bool(self._request.hooks))
        return ledger, Launcher(
            self._session, agreement, self._train, self._validation, ledger, self._request.n_workers
        )

    def _outcome(self, ledger: Ledger) -> Outcome:
        model = ledger.model()
        if model is None:
            raise ClusterError(
                "A callback stopped the training before its first round, so there is no model."
            )
        if self._request.keeps_data and not ledger.replaced:
            # The ranks keep this model's margins under the run's name, for a warm start from it.
            self._request.train.kept.tags = {old_model.digest(to_bytes(model)): self._session.run}
        return Outcome(model, ledger.history(), list(ledger.warnings))

    async def _fail(self, error: BaseException) -> NoReturn:
        """Save what is finished. If the cluster is at fault, hand over the model so far."""
        if self._ledger is not None and isinstance(error, WrongModelError):
            await self._ledger.discard()
            raise error
        if self._ledger is not None:
            await self._ledger.flush(succeeded=False)
        if not isinstance(error, ClusterError):
            raise error
        failure = self._after_losses(error) if isinstance(error, RecoveryError) or self._failures else error
        if self._ledger is not None:
            failure.model = await asyncio.to_thread(self._ledger.model)
        raise failure from error.__cause__

    def _after_losses(self, error: ClusterError) -> RecoveryError:
        rounds = self._ledger.rounds if self._ledger else 0
        losses = [failure for failure in self._failures if failure.workers]
        causes = dict.fromkeys(map(str, [*losses[-1:], *self._failures[-1:]]))
        last = f" Before that, {', and '.join(causes)}." if causes else ""
        if self._request.hooks.callbacks and not losses:
            last += " A callback that makes a DMatrix or loads a model must do so on every rank."
        return RecoveryError(
            f"Training stopped after {rounds} of {self._request.rounds} rounds: "
            f"{str(error).rstrip('.')}.{last} "
            "See the workers' logs; this error's `model` holds the rounds so far."
        )


def _without_frames(failure: AttemptError) -> AttemptError:
    """Its tracebacks would keep the attempt's futures, and their data, until the next garbage collection."""
    error: BaseException | None = failure
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    return AttemptError(str(failure), failure.workers)


def _open_files(request: Request) -> tuple[OldModel | None, CheckpointFolder | None]:
    old = None if request.old_model is None else OldModel(request.old_model)
    if old is not None and old.missing is not None:
        request.inherit_missing(old.missing, "old model")
    if request.missing is not None:
        request.inherit_missing(request.missing, "training data")
    return old, None if request.checkpoint is None else CheckpointFolder(request.checkpoint)
