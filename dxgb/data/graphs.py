"""One task graph for all of a data set's collections, so that what they share is computed once."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import collections_to_expr
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, Future, futures_of

from dxgb.data.loading import side_by_side
from dxgb.errors import InputError

Key = Any
_FAN_IN = 16
_MANY_CHUNKS = 256
_TINY_CELLS = 2**17


@dataclass
class Graph:
    """Tasks that dxgb builds up and then submits at once."""

    tasks: dict[Key, Any] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def add(self, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"dxgb-{function.__name__}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_collections(self, collections: Mapping[str, Any]) -> dict[str, list[list[TaskRef]]]:
        """Add the collections' tasks. Return references by name, then partition, then chunk of columns."""
        frames = {name: c for name, c in collections.items() if isinstance(c, dd.DataFrame | dd.Series)}
        arrays = {name: c for name, c in collections.items() if isinstance(c, da.Array)}
        keys = {name: array.__dask_keys__() for name, array in arrays.items()}
        for array in arrays.values():
            self.tasks.update(array.__dask_graph__())
        # Dask's optimiser can give features and labels a shuffle each. Unoptimised, they share theirs.
        for optimise in (True, False):
            keys |= self._add_frames(frames, optimise)
            if self._share_their_shuffles(keys.values()):
                return {name: [_references(part) for part in parts] for name, parts in keys.items()}
        raise InputError(
            "The features and the labels come out of separate shuffles, which order their rows differently. "
            "Keep them in one frame and pass the labels as a column's name, or persist that frame first."
        )

    def reduce(self, function: Callable[..., Any], parts: Sequence[TaskRef], *arguments: Any) -> TaskRef:
        """Combine `parts` in order, in a tree of tasks. `function` takes a list of them, and `arguments`."""
        while len(parts) > 1:
            parts = [
                self.add(function, List(*group), *arguments)
                for group in batched(parts, _FAN_IN, strict=False)
            ]
        return parts[0]

    def whole(self, tiles: list[TaskRef]) -> TaskRef:
        return tiles[0] if len(tiles) == 1 else self.add(side_by_side, List(*tiles))

    def submit(self, client: Client, wanted: Iterable[TaskRef]) -> list[Future[Any]]:
        keys = [reference.key for reference in wanted]
        return list(client.get(self.tasks, keys, sync=False))

    def _add_frames(self, frames: Mapping[str, Any], optimise: bool) -> dict[str, list[Key]]:
        if not frames:
            return {}
        joint = collections_to_expr(list(frames.values()))
        joint = joint.optimize() if optimise else joint.lower_completely()
        self.tasks.update(joint.__dask_graph__())
        return dict(zip(frames, joint.__dask_keys__(), strict=True))

    def _share_their_shuffles(self, outputs: Iterable[list[Key]]) -> bool:
        barriers = {key for key in self.tasks if _is_shuffle_barrier(key)}
        if len(barriers) < 2:
            return True
        used = [barriers & set(cull(self.tasks, list(flatten(keys)))[0]) for keys in outputs]
        return all(used[0] <= other or other <= used[0] for other in used)


def identity[Value](value: Value) -> Value:
    """Return `value`. As a task, this puts a value on the cluster once, for many other tasks to read."""
    return value


def mapping(entries: Mapping[Any, Any]) -> Task:
    """A task's argument that becomes a dict with its references resolved."""
    return Task(None, _zip_to_dict, DataNode(None, list(entries)), List(*entries.values()))


def _zip_to_dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def in_step(features: Any, fields: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the features with their tiny chunks joined, and the fields cut at the same rows.

    Only Dask arrays are changed. A tiny chunk costs more as a task than as data.
    """
    if not isinstance(features, da.Array) or np.isnan(features.shape).any():
        return features, dict(fields)
    if features.numblocks[0] > _MANY_CHUNKS and isinstance(meta_from_array(features), np.ndarray):
        sizes = [0]
        for rows in features.chunks[0]:
            sizes += [sizes.pop() + rows] if (sizes[-1] + rows) * features.shape[1] <= _TINY_CELLS else [rows]
        features = features.rechunk({0: tuple(filter(None, sizes)) or (0,)}, method="tasks")
    recut = {
        name: column.rechunk({0: features.chunks[0]}, method="tasks")
        for name, column in fields.items()
        if isinstance(column, da.Array)
        and column.shape[0] == features.shape[0]
        and 0 not in features.chunks[0]
    }
    return features, {**fields, **recut}


def is_persisted(collection: Any) -> bool:
    return (
        isinstance(collection, da.Array)
        and collection.numblocks[1] == 1
        and {future.key for future in futures_of(collection)} >= set(flatten(collection.__dask_keys__()))
    )


def _is_shuffle_barrier(key: Key) -> bool:
    """Whether a key is the barrier task of a shuffle.

    Dask shuffles between peers, or through the disk if there is no client yet. The two name it differently.
    """
    if isinstance(key, tuple):
        return len(key) == 1 and str(key[0]).startswith("barrier-")
    return isinstance(key, str) and key.startswith("shuffle-barrier-")


def _references(part: Any) -> list[TaskRef]:
    return [TaskRef(key) for key in (part if isinstance(part, list) else [part])]
