"""The arguments of one training, checked and in one form."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xgboost

from dxgb.boosting.job import Hooks
from dxgb.boosting.recipe import Params
from dxgb.data.dataset import Dataset
from dxgb.data.fields import GROUP, LABEL, NOUNS, WEIGHT
from dxgb.errors import InputError, check_count, listing


@dataclass(frozen=True)
class Request:
    params: Params
    train: Dataset
    rounds: int
    validation: Mapping[str, Dataset] = field(default_factory=dict)
    old_model: Any = None
    early_stopping_rounds: int | None = None
    maximize: bool | None = None
    hooks: Hooks = field(default_factory=Hooks)
    n_workers: int | None = None
    checkpoint: str | os.PathLike[str] | None = None
    temporary: Sequence[Dataset] = ()  # made for this call, and closed after it

    def __post_init__(self) -> None:
        check_count("num_boost_round", self.rounds, 1 if self.old_model is None else 0)
        if self.n_workers is not None:
            check_count("n_workers", self.n_workers, 1)
        if self.early_stopping_rounds is not None:
            check_count("early_stopping_rounds", self.early_stopping_rounds, 0)
        if self.early_stopping_rounds and not self.validation:
            raise InputError("Early stopping needs validation data. Pass eval_set=[(X_valid, y_valid)].")
        for name, hook in (("obj", self.hooks.objective), ("custom_metric", self.hooks.metric)):
            if hook is not None and not callable(hook):
                raise InputError(f"{name} is {hook!r}, not a function. Name built-in ones in params.")
        for callback in self.hooks.callbacks:
            if not isinstance(callback, xgboost.callback.TrainingCallback):
                raise InputError(
                    f"A callback is a {type(callback).__name__}. Derive it from "
                    "xgboost.callback.TrainingCallback."
                )

    @property
    def keeps_data(self) -> bool:
        """Whether the training data is the user's own `Dataset`, which outlives the call."""
        return self.train not in self.temporary

    @property
    def missing(self) -> float | None:
        """What stands for a missing value in the training data, if not NaN."""
        given = self.train.reading.missing
        return None if given is None or math.isnan(given) else float(given)

    def inherit_missing(self, missing: float, source: str) -> None:
        """What `source` takes for a missing value holds for data that names none."""
        for dataset in (self.train, *self.validation.values()):
            if dataset.reading.missing is None and dataset in self.temporary:
                dataset.reading = replace(dataset.reading, missing=missing)
            elif dataset.reading.missing is None:
                raise InputError(
                    f"The {source} takes {missing:g} for a gap, and a Dataset does not say what it takes. "
                    f"Give it missing={missing:g}, or missing=float('nan') if its gaps are NaN."
                )


def as_dataset(data: Any, labels: Any, weight: Any, options: Mapping[str, Any]) -> Dataset:
    if not isinstance(data, Dataset):
        return Dataset(data, labels, **with_option(options, "weight", weight, "sample_weight"))
    if labels is not None or weight is not None or options:
        raise InputError(
            "The data is a Dataset, which has its own labels, weights and options. Give them "
            "to dxgb.Dataset, "
            "and pass the other arguments by name."
        )
    return data


def with_option(options: Mapping[str, Any], name: str, value: Any, argument: str) -> dict[str, Any]:
    """`dmatrix_kwargs`, with an option that also has an argument of its own."""
    if value is None:
        return dict(options)
    if options.get(name) is not None and not _same(options[name], value):
        raise InputError(f'Both {argument}= and dmatrix_kwargs["{name}"] are given. Leave one out.')
    return {**options, name: value}


def validation_sets(
    eval_set: Any, weights: Any, train: Dataset, trained_on: tuple[Any, ...]
) -> dict[str, Dataset]:
    """`trained_on` is the training data, labels and weights as given, to spare a second copy of them."""
    if eval_set is not None and not isinstance(eval_set, Mapping | list | tuple):
        raise InputError(
            f"eval_set is a {type(eval_set).__name__}. Pass a list of (data, labels) or Datasets."
        )
    named = (
        eval_set
        if isinstance(eval_set, Mapping)
        else {f"validation_{i}": e for i, e in enumerate(eval_set or ())}
    )
    if not isinstance(weights, Mapping):
        if weights is not None and len(weights) != len(named):
            raise InputError(
                f"sample_weight_eval_set has {len(weights)} entries for {len(named)} sets. Give one each."
            )
        weights = dict(zip(named, () if weights is None else weights, strict=False))
    if unknown := [name for name in weights if name not in named]:
        raise InputError(
            f"sample_weight_eval_set has weights for {listing(unknown)}, and the validation sets are "
            f"{listing(named) or 'none'}. Name them as in eval_set."
        )
    if len(set(map(str, named))) < len(named):
        raise InputError(f"Two of the validation sets {listing(named)} are spelt alike. Rename one.")
    sets = {}
    for name, entry in named.items():
        if not (isinstance(entry, Dataset) or (isinstance(entry, tuple | list) and len(entry) == 2)):
            raise InputError(
                f"eval_set has a {type(entry).__name__}. Give each as (data, labels) or a Dataset."
            )
        data, labels = (entry, None) if isinstance(entry, Dataset) else entry
        if isinstance(data, Dataset) and isinstance(labels, str):
            raise InputError(f'To name a validation set, pass eval_set={{"{labels}": dataset}}.')
        given = (data, labels, weights.get(name))
        if isinstance(data, Dataset):
            sets[str(name)] = as_dataset(*given, {})
        elif all(map(_same, given, trained_on, strict=True)) and _passes_on_its_fields(train):
            sets[str(name)] = train
        else:
            sets[str(name)] = train.for_validation(data, {LABEL: labels, WEIGHT: weights.get(name)})
    return sets


def _passes_on_its_fields(train: Dataset) -> bool:
    """Whether a copy of the data, given as a pair, would have every field that a score depends on."""
    passed = {LABEL, WEIGHT, GROUP, *train.shared_fields(set(train.reading.columns or ()))}
    return all(name in passed for name in NOUNS if train.has(name))


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str) and isinstance(other, str) and one == other)
