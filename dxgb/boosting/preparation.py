"""What a rank does before it joins the collective: build its matrix and find its starting margins."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import cloudpickle
import numpy as np
import xgboost

from dxgb.boosting import compat
from dxgb.boosting.document import from_bytes
from dxgb.boosting.job import Hooks, Job, Segment
from dxgb.boosting.margins import add_margins
from dxgb.boosting.meter import Meter
from dxgb.data.fields import MARGIN
from dxgb.data.schema import Array, Values
from dxgb.data.shard import Shard, Storage, build_matrix
from dxgb.data.spool import scratch_directory
from dxgb.errors import ClusterError
from dxgb.events import Phase

RESIDENT_VALIDATION_BYTES = 64 * 2**20  # of all sets on a rank, as float32


@dataclass(eq=False)
class Holding:
    """A rank's part of one data set. It outlives an attempt, and a run if the user keeps the `Dataset`."""

    key: str  # changes with the rows, their encoding and the bins
    shard: Shard
    matrix: xgboost.DMatrix | None = None
    margins: dict[str, Array | None] = field(default_factory=dict)  # by a model's tag


@dataclass(frozen=True)
class Start:
    """The model so far."""

    old: bytes | None
    old_tag: str
    resumed: Segment | None
    from_checkpoint: bool = False  # some of those rounds were grown by another call

    @property
    def first_round(self) -> int:
        return self.resumed.end if self.resumed else 0


@dataclass(frozen=True)
class Layout:
    """How the training matrix is to be held."""

    storage: Storage
    edges: Values
    disk_bytes: int = 0  # that a rank needs for it
    reorder: bool = False


@dataclass(frozen=True)
class Prepared:
    train: Shard
    matrix: xgboost.DMatrix
    threads: int
    margins: Array | None
    validation: Mapping[str, tuple[Shard, Array | None]]
    intercept: str | None  # as an earlier attempt estimated it
    bias: Mapping[str, Any] | None  # the objective's configuration so far, if it estimates position bias
    native_model: bytes | None
    hooks: Hooks
    resident: Collection[Shard]  # the validation sets that may stay in memory


def prepare(
    job: Job,
    start: Start,
    layout: Layout,
    train: Holding,
    validation: Mapping[str, Holding],
    threads: int,
    meter: Meter,
    check: Callable[[], None],
) -> Prepared:
    """`check` is called often, and raises to stop the work."""
    with meter.phase(Phase.BINNING):
        if job.recipe.on_gpu:
            _check_gpu(job.recipe.params["device"])
        if train.matrix is None:
            _check_disk(layout)
            if layout.reorder:
                train.shard.put_similar_rows_together()
            train.matrix = build_matrix(
                train.shard, layout.storage, layout.edges, job.recipe.max_bin, threads, check
            )
        if job.feature_weights is not None:
            train.matrix.set_info(feature_weights=job.feature_weights)
    with meter.phase(Phase.MARGINS):
        models = _Models(start, job.recipe.native, threads, check)
        margins = {holding: models.margins(holding) for holding in {train, *validation.values()}}
    return Prepared(
        train=train.shard,
        matrix=train.matrix,
        threads=threads,
        margins=margins[train],
        validation={name: (holding.shard, margins[holding]) for name, holding in validation.items()},
        resident=_within_budget({holding.shard for holding in validation.values()} - {train.shard}),
        intercept=models.intercept(),
        bias=models.objective() if job.recipe.estimates_bias else None,
        # Not inside the collective: unpickling imports the user's modules, which may call XGBoost.
        hooks=cloudpickle.loads(job.hooks),
        native_model=(start.resumed.model if start.resumed else start.old) if job.recipe.native else None,
    )


def _within_budget(shards: Iterable[Shard]) -> list[Shard]:
    """The smallest validation sets that fit together. The others are read from disk each round."""
    ordered = sorted(shards, key=lambda shard: shard.nbytes)
    totals = accumulate(shard.nbytes for shard in ordered)
    return [shard for shard, total in zip(ordered, totals, strict=True) if total <= RESIDENT_VALIDATION_BYTES]


@dataclass
class _Models:
    """Parses the models only if a margin is not known already."""

    start: Start
    native: bool
    threads: int
    check: Callable[[], None]

    @cached_property
    def old(self) -> xgboost.Booster | None:
        return self._load(self.start.old)

    @cached_property
    def resumed(self) -> xgboost.Booster | None:
        return self._load(self.start.resumed.model if self.start.resumed else None)

    def margins(self, holding: Holding) -> Array | None:
        margins = holding.shard.fields.get(MARGIN)
        if self.native:  # XGBoost itself adds the model so far
            return margins
        if self.start.old_tag in holding.margins:
            margins = holding.margins[self.start.old_tag]
        elif self.old is not None:
            margins = add_margins(self.old, self._batches(holding), margins)
        holding.margins = {self.start.old_tag: margins}
        return margins if self.resumed is None else add_margins(self.resumed, self._batches(holding), margins)

    def intercept(self) -> str | None:
        return None if self.resumed is None else compat.intercept(self.resumed)

    def objective(self) -> Mapping[str, Any] | None:
        latest = self.old if self.resumed is None else self.resumed
        return None if latest is None else compat.configuration(latest)["objective"]

    def _batches(self, holding: Holding) -> Iterator[Values]:
        for values in holding.shard.batches():
            self.check()
            yield values

    def _load(self, raw: bytes | None) -> xgboost.Booster | None:
        if raw is None:
            return None
        booster = from_bytes(raw)
        booster.set_param({"nthread": self.threads})
        return booster


def _check_gpu(device: str) -> None:
    """XGBoost would fall back to the CPU with no more than a warning."""
    try:
        with xgboost.config_context(verbosity=0):
            probe = xgboost.train({"device": device}, xgboost.DMatrix(np.zeros((1, 1)), [0]), 1)
        found = compat.configuration(probe)["generic_param"]["device"] != "cpu"
    except xgboost.core.XGBoostError:
        found = False
    if not found:
        raise ClusterError(
            f'device is "{device}", but XGBoost finds no GPU on the worker. Start one worker for each GPU, '
            'with a CUDA build of XGBoost, or set device to "cpu".'
        )


def _check_disk(layout: Layout) -> None:
    directory = scratch_directory() or "."
    if layout.disk_bytes and (free := shutil.disk_usage(directory).free) < layout.disk_bytes:
        raise ClusterError(
            f"The binned data does not fit in memory and needs {layout.disk_bytes / 2**20:,.0f} MiB in "
            f"{directory}, which has {free / 2**20:,.0f} MiB free. Add workers, memory or scratch disk."
        )
