"""The arguments of one training, checked and in one form."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import xgboost

from dxgb.data.dataset import Dataset
from dxgb.data.fields import GROUP, LABEL, MARGIN, NOUNS, QID, WEIGHT
from dxgb.errors import InputError, check_count, listing
from dxgb.model.old_model import OldModel
from dxgb.model.params import Params
from dxgb.protocol.plan import UserCode

_EVAL_ARGUMENTS = {WEIGHT: "sample_weight_eval_set", MARGIN: "base_margin_eval_set", QID: "eval_qid"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for, before any data is read."""

    params: Params
    train: Dataset
    rounds: int
    validation: Mapping[str, Dataset] = field(default_factory=dict)
    old_model: Any = None
    early_stopping_rounds: int | None = None
    maximize: bool | None = None
    user_code: UserCode = field(default_factory=UserCode)
    n_workers: int | None = None
    checkpoint: str | os.PathLike[str] | None = None
    temporary: Sequence[Dataset] = ()  # made for this call, and closed after it
    # XGBoost's global configuration is the calling thread's own, so it is read now.
    config: Mapping[str, Any] = field(default_factory=xgboost.get_config)

    def __post_init__(self) -> None:
        check_count("num_boost_round", self.rounds, 1 if self.old_model is None else 0)
        if self.n_workers is not None:
            check_count("n_workers", self.n_workers, 1)
        if self.early_stopping_rounds is not None:
            check_count("early_stopping_rounds", self.early_stopping_rounds, 0)
        if self.early_stopping_rounds and not self.validation:
            raise InputError("Early stopping needs validation data. Pass eval_set=[(X_valid, y_valid)].")
        for name, hook in (("obj", self.user_code.objective), ("custom_metric", self.user_code.metric)):
            if hook is not None and not callable(hook):
                raise InputError(f"{name} is {hook!r}, not a function. Name built-in ones in params.")
        for callback in self.user_code.callbacks:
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

    def with_missing_of(self, old: OldModel | None) -> Self:
        """Data that names no `missing` value takes the old model's, or else the training data's."""
        from_old = old is not None and old.missing is not None
        if (missing := old.missing if old and from_old else self.missing) is None:
            return self
        unsaid = {each for each in (self.train, *self.validation.values()) if each.reading.missing is None}
        if unsaid - set(self.temporary):
            raise InputError(
                f"The {'old model' if from_old else 'training data'} takes {missing:g} for a missing value, "
                f"and a Dataset does not say what it takes. Give it missing={missing:g}, or "
                "missing=float('nan')."
            )
        told = {each: each.with_missing(missing) for each in unsaid}
        return replace(
            self,
            train=told.get(self.train, self.train),
            validation={name: told.get(each, each) for name, each in self.validation.items()},
            temporary=[told.get(each, each) for each in self.temporary],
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


def datasets(
    data: Any,
    labels: Any,
    weight: Any,
    options: Mapping[str, Any],
    eval_set: Any,
    eval_fields: Mapping[str, Any],
) -> tuple[Dataset, dict[str, Dataset], list[Dataset]]:
    """The training data, the validation sets by name, and those of them all that were made just now.

    `eval_fields` has, for a field such as `WEIGHT`, a list or dict with an entry for each set, or None.
    """
    train, named = as_dataset(data, labels, weight, options), _named(eval_set)
    trained_on = {LABEL: labels, WEIGHT: options.get(WEIGHT) if weight is None else weight}
    by_set = {
        field: _by_set(field, entries, named) for field, entries in eval_fields.items() if entries is not None
    }
    validation = {}
    for name, entry in named.items():
        rows, own_labels = (entry, None) if isinstance(entry, Dataset) else entry
        fields = {LABEL: own_labels, WEIGHT: None} | {field: each.get(name) for field, each in by_set.items()}
        if isinstance(rows, Dataset) and isinstance(own_labels, str):
            raise InputError(f'To name a validation set, pass eval_set={{"{own_labels}": dataset}}.')
        if isinstance(rows, Dataset):
            validation[str(name)] = as_dataset(
                rows, None, None, {n: f for n, f in fields.items() if f is not None}
            )
        elif (
            rows is data
            and all(_same(f, trained_on.get(n)) for n, f in fields.items())
            and _passes_on_its_fields(train)
        ):
            validation[str(name)] = train  # which spares a second copy
        else:
            validation[str(name)] = train.for_validation(rows, fields)
    given = [data, *(entry if isinstance(entry, Dataset) else entry[0] for entry in named.values())]
    made = [each for each in (train, *validation.values()) if not any(each is other for other in given)]
    return train, validation, made


def _named(eval_set: Any) -> Mapping[Any, Any]:
    if eval_set is not None and not isinstance(eval_set, Mapping | list | tuple):
        raise InputError(
            f"eval_set is a {type(eval_set).__name__}. Pass a list of (data, labels) or Datasets."
        )
    named = (
        eval_set
        if isinstance(eval_set, Mapping)
        else {f"validation_{i}": e for i, e in enumerate(eval_set or ())}
    )
    if len(set(map(str, named))) < len(named):
        raise InputError(f"Two of the validation sets {listing(named)} are spelt alike. Rename one.")
    for entry in named.values():
        if not (isinstance(entry, Dataset) or (isinstance(entry, tuple | list) and len(entry) == 2)):
            raise InputError(
                f"eval_set has a {type(entry).__name__}. Give each as (data, labels) or a Dataset."
            )
    return named


def _by_set(field: str, entries: Any, named: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """One field of the validation sets, by the set's name."""
    argument = _EVAL_ARGUMENTS[field]
    if not isinstance(entries, Mapping):
        if len(entries) != len(named):
            raise InputError(f"{argument} has {len(entries)} entries for {len(named)} sets. Give one each.")
        return dict(zip(named, entries, strict=True))
    if unknown := [name for name in entries if name not in named]:
        raise InputError(
            f"{argument} has {NOUNS[field]} for {listing(unknown)}, and the validation sets are "
            f"{listing(named) or 'none'}. Name them as in eval_set."
        )
    return entries


def _passes_on_its_fields(train: Dataset) -> bool:
    """Whether a copy of the data, given as a pair, would have every field that a score depends on."""
    passed = {LABEL, WEIGHT, GROUP, *train.shared_fields(set(train.reading.columns or ()))}
    return all(name in passed for name in NOUNS if train.has(name))


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str) and isinstance(other, str) and one == other)
