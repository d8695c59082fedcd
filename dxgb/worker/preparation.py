"""What a rank does before it joins the collective: build its matrix and find its starting margins."""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import cloudpickle

from dxgb.data.matrix import Matrix, build_matrix
from dxgb.data.schema import Array
from dxgb.data.shard import Shard
from dxgb.data.spool import scratch_directory
from dxgb.errors import ClusterError
from dxgb.events import Phase
from dxgb.protocol.attempt import AttemptSpec
from dxgb.protocol.plan import UserCode
from dxgb.worker.margins import ModelSoFar
from dxgb.worker.meter import Meter
from dxgb.worker.shards import CachedShard

RESIDENT_VALIDATION_BYTES = 64 * 2**20  # of all sets on a rank, as float32


@dataclass(frozen=True, kw_only=True)
class RankInputs:
    """All that a rank's boosting loop starts from."""

    train: Shard
    matrix: Matrix  # of `train`
    validation: Mapping[str, Shard]
    resident: Collection[Shard]  # the validation sets that may stay in memory
    margins: Mapping[Shard, Array | None]  # that the new trees add to
    old_model: bytes | None
    intercept: str | None  # as an earlier attempt estimated it
    bias: Mapping[str, Any] | None  # the objective's configuration so far, if it estimates position bias
    user_code: UserCode
    threads: int


def prepare(
    spec: AttemptSpec,
    old_model: bytes | None,
    train: CachedShard,
    validation: Mapping[str, CachedShard],
    threads: int,
    meter: Meter,
    check: Callable[[], None],
) -> RankInputs:
    """`check` is called often, and raises to stop the work."""
    plan = spec.plan
    with meter.phase(Phase.BINNING):
        if train.matrix is None:
            _check_disk(spec.disk_bytes)
            if spec.reorder:
                train.shard.put_similar_rows_together()
            train.matrix = build_matrix(train.shard, spec.storage, plan.edges, plan.max_bin, threads, check)
        if plan.feature_weights is not None:
            train.matrix.set_info(feature_weights=plan.feature_weights)
    with meter.phase(Phase.MARGINS):
        so_far = ModelSoFar(spec, old_model, threads, check)
        margins = {cached.shard: so_far.margins(cached) for cached in {train, *validation.values()}}
    return RankInputs(
        train=train.shard,
        matrix=train.matrix,
        validation={name: cached.shard for name, cached in validation.items()},
        resident=_within_budget(margins.keys() - {train.shard}),
        margins=margins,
        old_model=old_model,
        intercept=so_far.intercept(),
        bias=so_far.objective() if plan.estimates_bias else None,
        # Not inside the collective: unpickling imports the user's modules, which may call XGBoost.
        user_code=cloudpickle.loads(plan.user_code),
        threads=threads,
    )


def _within_budget(shards: Iterable[Shard]) -> list[Shard]:
    """The smallest validation sets that fit together. The others are read from disk each round."""
    ordered = sorted(shards, key=lambda shard: shard.nbytes)
    totals = accumulate(shard.nbytes for shard in ordered)
    return [shard for shard, total in zip(ordered, totals, strict=True) if total <= RESIDENT_VALIDATION_BYTES]


def _check_disk(nbytes: int) -> None:
    directory = scratch_directory() or "."
    if nbytes and (free := shutil.disk_usage(directory).free) < nbytes:
        raise ClusterError(
            f"The binned data does not fit in memory and needs {nbytes / 2**20:,.0f} MiB in "
            f"{directory}, which has {free / 2**20:,.0f} MiB free. Add workers, memory or scratch disk."
        )
