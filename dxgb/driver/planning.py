"""Making a run's plan from its request, its old model and the summaries of its data. Pure."""

import hashlib
import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import pandas as pd

from dxgb.data import bins
from dxgb.data.categories import are_text
from dxgb.data.fields import LABEL, QID, WEIGHT
from dxgb.data.schema import Schema, Values, extend, match_columns
from dxgb.data.sparsity import Sparsity, check_same_form
from dxgb.data.summary import Contents, Summary, check_trainable
from dxgb.driver import labels
from dxgb.driver.params import complete, inherit, is_native, row_share, why_one_rank
from dxgb.driver.request import Request
from dxgb.errors import InputError
from dxgb.model import attributes
from dxgb.model.old_model import OldModel
from dxgb.model.params import Params, flatten, max_bin
from dxgb.protocol.plan import TrainingPlan

_NO_PART_OF_A_CHECKPOINT = ("nthread", "verbosity")

_latest_edges: weakref.WeakKeyDictionary[Contents, tuple[tuple[str, int], Values]] = (
    weakref.WeakKeyDictionary()
)


def make_plan(
    request: Request,
    old: OldModel | None,
    train: Summary,
    validation: Mapping[str, Summary],
    margin_tags: Mapping[str, str],
) -> TrainingPlan:
    """Make the run's plan, or raise `InputError` for all that can be refused before a rank starts."""
    contents, has_objective = train.contents, request.user_code.objective is not None
    schema, full_schema = _schemas(request, old, train, validation)
    classes, params = _classes_and_params(request, old, train, validation)
    targets = labels.agree_on_targets(request, old)
    flatten(params, schema)  # refuses a constraint on a column that is not there
    sources = match_columns(schema, contents.schema, "The data")
    if isinstance(sources, list):
        _check_named_constraints(request.params)
    missing_codes = _missing_codes(full_schema, request.missing, old)
    feature_weights = _feature_weights(request.train.feature_weights, sources)
    missing = [] if request.missing is None else [request.missing]
    encoding = _digest([schema.to_json(), None if classes is None else classes.tolist(), *missing])
    inputs = [
        train.digest,
        encoding,
        {name: each.digest for name, each in validation.items()},
        old and old.identity,
    ]
    native, one_rank_because = is_native(params, old), why_one_rank(params, WEIGHT in contents.widths)
    # A custom objective may count on the rows' order, as ranking and Cox regression do.
    keeps_order = has_objective or QID in contents.widths or params["objective"] == "survival:cox"
    return TrainingPlan(
        params=params,
        rounds=request.rounds,
        early_stopping_rounds=request.early_stopping_rounds,
        maximize=request.maximize,
        native=native,
        row_share=row_share(params, native, QID in contents.widths),
        ranks=1 if one_rank_because else request.n_workers,
        one_rank_because=one_rank_because,
        may_reorder=contents.widths.get(LABEL) == 1 and not (contents.sparse or keeps_order),
        config=request.config,
        user_code=cloudpickle.dumps(request.user_code),
        has_objective=has_objective,
        rows=train.rows,
        validation_rows={name: summary.rows for name, summary in validation.items()},
        schema=schema,
        full_schema=full_schema,
        classes=classes,
        missing_codes=missing_codes,
        edges=_edges(contents, schema, sources, encoding, max_bin(params)),
        feature_weights=feature_weights,
        encoding=f"{encoding}{missing_codes}",
        data_is_kept=request.keeps_data,
        old_rounds=old.rounds if old else 0,
        old_tag=margin_tags.get(old.digest, old.digest) if old else "",
        attributes=_attributes(old, classes, targets, request.missing, schema, missing_codes)
        | _sparsity(train, old),
        checkpoint_key=None
        if request.checkpoint is None
        else _checkpoint_key(request, inputs, feature_weights),
    )


def _schemas(
    request: Request, old: OldModel | None, train: Summary, validation: Mapping[str, Summary]
) -> tuple[Schema, Schema]:
    """The columns that the trees are grown on, and the same with the validation sets' own categories."""
    check_trainable(train.contents, old.schema if old else None)
    schema = full_schema = (
        train.contents.schema if old is None else old.extended_schema(train.contents.schema)
    )
    forms: list[tuple[str, Sparsity | None, float | None]] = [
        ("training data", train.sparsity, request.missing)
    ]
    for name, summary in validation.items():
        if not summary.rows:
            raise InputError(f'The validation set "{name}" has no rows. Check its filters, or leave it out.')
        match_columns(schema, summary.contents.schema, f'The validation set "{name}"')
        full_schema = extend(full_schema, summary.contents.schema, keep_integers=True)
        forms.append((f'validation set "{name}"', summary.sparsity, request.validation[name].reading.missing))
    check_same_form(*forms, *([("old model's data", old.sparsity, old.missing)] if old else []))
    return schema, full_schema


def _classes_and_params(
    request: Request, old: OldModel | None, train: Summary, validation: Mapping[str, Summary]
) -> tuple[pd.Index | None, Params]:
    """The names of the classes, if the labels are names, and parameters that all labels suit."""
    custom, others = request.user_code.objective is not None, [each.contents for each in validation.values()]
    num_class = int(request.params.get("num_class", 0))
    classes = labels.agree_on_classes(request.train.classes, train.contents, others, old, num_class)
    if old is None and request.train.classes is None and "objective" not in request.params and not custom:
        labels.check_meant_as_classes(train.contents)
    params = complete(
        inherit(request.params, old), train, None if classes is None else len(classes), old, custom
    )
    labels.check_labels(train, params, classes, custom, "training data")
    for name, summary in validation.items():
        labels.check_labels(summary, params, classes, custom, f'validation set "{name}"')
    return classes, params


def _edges(
    contents: Contents, schema: Schema, sources: Sequence[int], encoding: str, bin_count: int
) -> Values:
    """The bin edges, which further calls on one `Dataset` need not work out again."""
    key, edges = _latest_edges.get(contents, (None, None))
    if key != (encoding, bin_count):
        edges = bins.edge_table(contents.sketch, bin_count, schema, sources)
        _latest_edges[contents] = (encoding, bin_count), edges
    return edges


def _missing_codes(schema: Schema, missing: float | None, old: OldModel | None) -> dict[int, int]:
    """By column, the code of the integer category that equals `missing`, unless old trees have learnt it."""

    def code_in(categories: Mapping[int, pd.Index]) -> dict[int, int]:
        integers = {column: names for column, names in categories.items() if not are_text(names)}
        return {column: names.get_loc(missing) for column, names in integers.items() if missing in names}

    if missing is None:
        return {}
    learnt = set() if old is None else set(code_in(old.schema.categories))
    if old is not None and old.missing == missing:
        learnt -= set(old.missing_categories)
    return {column: code for column, code in code_in(schema.categories).items() if column not in learnt}


def _attributes(
    old: OldModel | None,
    classes: Any,
    targets: list[str],
    missing: float | None,
    schema: Schema,
    missing_codes: Mapping[int, int],
) -> dict[str, str]:
    """The model's attributes. An old best round is left out, or XGBoost's estimators would stop at it."""
    notes = dict(old.document.learner["attributes"]) if old else {}
    for stale in (
        "best_iteration",
        "best_score",
        attributes.ESTIMATOR,
        attributes.MISSING,
        attributes.MISSING_CATEGORIES,
        attributes.BLANK,
    ):
        notes.pop(stale, None)
    if old is not None:
        notes[attributes.STAGES] = json.dumps(old.stages)
    if schema.blank:
        notes[attributes.BLANK] = json.dumps(schema.blank)
    if classes is not None:
        notes[attributes.CLASSES] = attributes.spell_classes(classes.tolist())
    if targets:
        notes[attributes.TARGETS] = json.dumps(targets, ensure_ascii=False)
    if missing is not None:
        notes[attributes.MISSING] = json.dumps(missing)
    if missing is not None and schema.categories:
        notes[attributes.MISSING_CATEGORIES] = json.dumps(sorted(missing_codes))
    return notes


def _sparsity(train: Summary, old: OldModel | None) -> dict[str, str]:
    """Once a stage has had stored zeros, its trees tell them from absent entries for good."""
    if train.sparsity is Sparsity.DENSE or (old and old.sparsity is Sparsity.STORED_ZEROS):
        return {}
    return {attributes.SPARSE: json.dumps(train.sparsity)}


def _check_named_constraints(params: Mapping[str, Any]) -> None:
    monotone, groups = params.get("monotone_constraints", {}), params.get("interaction_constraints", ())
    by_name = not isinstance(groups, str) and all(isinstance(name, str) for group in groups for name in group)
    if not (isinstance(monotone, Mapping) and by_name):
        raise InputError(
            "The data's columns are in another order than the old model's, so constraints by position are "
            "ambiguous. Give them by the columns' names, or put the columns in the model's order."
        )


def _feature_weights(weights: Any, sources: Any) -> Any:
    if weights is not None and weights.shape != (len(sources),):
        raise InputError(
            f"feature_weights has {weights.size} entries for {len(sources)} columns. Give one each."
        )
    return None if weights is None else weights[list(sources)]


def _checkpoint_key(request: Request, inputs: list[Any], feature_weights: Any) -> str:
    """It names stored checkpoints, so a change to what goes into it would orphan them."""
    params = sorted(pair for pair in request.params.items() if pair[0] not in _NO_PART_OF_A_CHECKPOINT)
    weights = None if feature_weights is None else feature_weights.tolist()
    # Only whether there is such code: the ranks check what it does when they resume.
    code = [
        ["None" if each is None else "custom"]
        for each in (request.user_code.objective, request.user_code.metric)
    ]
    return _digest(
        [inputs, params, request.rounds, request.early_stopping_rounds, request.maximize, weights, code]
    )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()
