"""Whether the labels suit the objective, checked before any rank starts."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dxgb.data.categories import are_quantities_as_text, are_text, class_positions
from dxgb.data.fields import LABEL, LOWER, MARGIN, QID, UPPER
from dxgb.data.summary import Contents, Summary
from dxgb.driver.request import Request
from dxgb.errors import InputError, listing
from dxgb.model.old_model import OldModel
from dxgb.model.params import Params

_TINY = 1e-45
_RANGES = {
    "binary:logistic": (0, 1, "from 0 to 1"),
    "binary:logitraw": (0, 1, "from 0 to 1"),
    "binary:hinge": (0, 1, "of 0 or 1"),
    "reg:logistic": (0, 1, "from 0 to 1"),
    "count:poisson": (0, math.inf, "of 0 or more"),
    "reg:tweedie": (0, math.inf, "of 0 or more"),
    "reg:gamma": (_TINY, math.inf, "above 0"),
    "reg:squaredlogerror": (-1 + 1e-8, math.inf, "above -1"),
    "reg:squaredlog1perror": (-1 + 1e-8, math.inf, "above -1"),
    "rank:map": (0, 1, "of 0 or 1"),
    "rank:ndcg": (0, math.inf, "of 0 or more"),
}


def agree_on_classes(
    declared: pd.Index | None,
    train: Contents,
    others: Sequence[Contents],
    old: OldModel | None,
    num_class: int = 0,
) -> pd.Index | None:
    """The class names in the order of the model's outputs, or None if the labels are plain numbers."""
    classes = declared if declared is not None else train.classes
    if old is not None and old.classes is not None:
        classes = old.classes
        if _are_positions(classes):  # it may have outputs for numbers that it has not met
            classes = _all_numbers(classes, int(old.shape["num_class"]))
        if declared is not None and not any(_same_classes(declared, each) for each in (classes, old.classes)):
            raise InputError(
                f"The classes are {listing(declared)}, and the old model's are {listing(old.classes)}. "
                "Keep the old ones, or train a new model."
            )
    elif old is not None and classes is not None:
        # A model without names numbers its classes, and today's rows may lack some of them.
        count = max(2, int(old.shape["num_class"]))
        if declared is None and are_text(classes):
            raise InputError(
                f"The labels{train.label_source} are names ({listing(classes)}), and the old model only "
                f"numbers its {count} classes. Name them in that order with classes=, or pass the numbers."
            )
        if declared is None or len(declared) != count:
            classes = pd.Index(range(count))
    elif classes is not None and len(classes) < num_class:
        if declared is None or _are_positions(declared):
            classes = _all_numbers(classes, num_class)
        if len(classes) < num_class:
            raise InputError(
                f"num_class is {num_class}, and the labels{train.label_source} name {len(classes)} classes "
                f"({listing(classes)}), so the others have no names. Give them all as classes=, or leave out "
                "num_class."
            )
    for contents in (train, *others):
        if contents.classes is None:
            continue
        if classes is None:
            raise InputError(
                "The validation labels are names and the training labels are numbers. Make them alike."
            )
        if unknown := contents.classes[class_positions(classes, contents.classes) < 0].tolist():
            raise InputError(
                f"The labels{contents.label_source} have the classes {listing(unknown)}, which are not among "
                f"the model's ({listing(classes)}). Drop those rows, or train a new model with all the "
                "classes given as classes=."
            )
    return classes


def _are_positions(classes: pd.Index) -> bool:
    return bool(classes.tolist() == list(range(len(classes))))


def _all_numbers(classes: pd.Index, count: int) -> pd.Index:
    """The numbers below `count`, if the classes are some of them."""
    numbered = classes.dtype.kind in "iuf" and len(classes) < count and np.isin(classes, range(count)).all()
    return pd.Index(np.arange(count, dtype=classes.dtype)) if numbered else classes


def _same_classes(one: pd.Index, other: pd.Index) -> bool:
    return sorted(class_positions(other, one).tolist()) == list(range(len(other)))


def check_meant_as_classes(contents: Contents) -> None:
    """For labels that no objective, model or list of classes explains."""
    names = contents.classes
    if names is not None and are_quantities_as_text(names):
        raise InputError(
            f"The labels{contents.label_source} are numbers as text, such as {listing(names[:2])}, and would "
            f"make {len(names):,} classes. Cast them to float, or set the objective to multi:softprob."
        )


def agree_on_targets(request: Request, old: OldModel | None) -> list[str]:
    """The names of several outputs. Their order is the outputs', so every data set must keep it."""
    names = (old.targets if old else []) or request.train.targets
    for dataset in (request.train, *request.validation.values()):
        check_order(dataset.targets, names)
    return request.train.targets or names


def check_order(given: Sequence[str], outputs: Sequence[str]) -> None:
    known = set(outputs)
    if any(name != output and name in known for name, output in zip(given, outputs, strict=False)):
        raise InputError(
            f"The labels are {listing(given)}, and the model's outputs are {listing(outputs)}. "
            "Put the labels' columns in that order."
        )


def check_labels(summary: Summary, params: Params, classes: pd.Index | None, custom: bool, what: str) -> None:
    """Refuse labels that do not suit the objective. `what` names the data set in the error."""
    objective, contents = params["objective"], summary.contents
    needed = [LOWER, UPPER] if objective == "survival:aft" else [LABEL]
    needed += [QID] if objective.startswith("rank:") else []
    if absent := [name for name in needed if name not in contents.widths]:
        raise InputError(
            f"{objective} needs {' and '.join(absent)} for the {what}. Pass labels beside the data, and "
            "the other fields through dxgb.Dataset."
        )
    outputs = int(params.get("num_class", 0))
    if outputs > 1 and contents.widths.get(MARGIN, outputs) != outputs:
        raise InputError(
            f"base_margin has {contents.widths[MARGIN]} columns. Give one for each of {outputs} classes."
        )
    if classes is not None:
        _check_classes(classes, params, contents, custom)
    if contents.classes is not None:
        return
    low, high, wanted = (
        (-math.inf, math.inf, "") if custom else _RANGES.get(objective, (-math.inf, math.inf, ""))
    )
    if multiclass := objective.startswith("multi:") and contents.widths.get(LABEL) == 1:
        low, high, wanted = 0, outputs - 1, f"that are whole numbers from 0 to {outputs - 1}"
    for partition, extent in enumerate(summary.extents):
        smallest, largest = extent.label_range or (0, 0)
        if extent.label_range and (
            smallest < low or largest > high or (multiclass and not extent.whole_labels)
        ):
            raise InputError(
                f"Partition {partition} of the {what} has labels from {smallest:g} to {largest:g}"
                f"{contents.label_source}, and {objective} takes labels {wanted}. Recode them, or choose "
                "another objective."
            )


def _check_classes(classes: pd.Index, params: Params, contents: Contents, custom: bool) -> None:
    objective = params["objective"]
    if contents.classes is None and not _are_positions(classes):
        raise InputError(
            f"The model's classes are {listing(classes)}, and the labels{contents.label_source} are plain "
            'numbers. Pass them as dxgb.Dataset(data, labels, classes="infer").'
        )
    room = int(params.get("num_class", 2))
    classifies = custom or objective.startswith(("binary:", "multi:", "reg:logistic"))
    if not classifies or len(classes) > room:
        raise InputError(
            f"The labels{contents.label_source} name {len(classes)} classes ({listing(classes)}), and "
            f"{objective} "
            + (f"has room for {room}" if classifies else "needs numbers")
            + ". Choose multi:softprob without num_class, or convert the labels to numbers."
        )
