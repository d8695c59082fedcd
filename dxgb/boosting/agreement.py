"""Settling one schema, one dictionary, one set of bin edges and one recipe from the data's summaries."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pandas as pd

from dxgb.boosting import attributes, labels, recipe
from dxgb.boosting.document import Document
from dxgb.boosting.job import Job, flatten
from dxgb.boosting.old_model import OldModel
from dxgb.boosting.request import Request
from dxgb.data import bins
from dxgb.data.categories import are_text
from dxgb.data.schema import Schema, Values, extend, match_columns
from dxgb.data.sparsity import Sparsity, check_same_form
from dxgb.data.summary import Summary, check_trainable
from dxgb.errors import InputError

_NO_PART_OF_IDENTITY = ("nthread", "verbosity")


@dataclass(frozen=True)
class Agreement:
    job: Job
    edges: Values
    old: Document | None
    old_bytes: bytes | None
    old_tag: str  # under which the ranks may hold the old model's margins
    encoding: str  # a digest of the schema, the classes and the value for a gap
    identity: str  # a digest of all that decides the model


def agree(
    request: Request, old: OldModel | None, train: Summary, validation: Mapping[str, Summary]
) -> Agreement:
    contents, custom = train.contents, request.hooks.objective is not None
    check_trainable(contents, old.schema if old else None)
    schema = full_schema = contents.schema if old is None else old.extended_schema(contents.schema)
    for name, summary in validation.items():
        if not summary.rows:
            raise InputError(f'The validation set "{name}" has no rows. Check its filters, or leave it out.')
        match_columns(schema, summary.contents.schema, f'The validation set "{name}"')
        full_schema = extend(full_schema, summary.contents.schema, keep_integers=True)
    check_same_form(
        ("training data", train.sparsity, request.missing),
        *(
            (f'validation set "{n}"', s.sparsity, request.validation[n].reading.missing)
            for n, s in validation.items()
        ),
        *([("old model's data", old.sparsity, old.missing)] if old else []),
    )
    others = [summary.contents for summary in validation.values()]
    num_class = int(request.params.get("num_class", 0))
    classes = labels.agree_on_classes(request.train.classes, contents, others, old, num_class)
    if old is None and request.train.classes is None and "objective" not in request.params and not custom:
        labels.check_meant_as_classes(contents)
    targets = labels.agree_on_targets(request, old)
    chosen = recipe.decide(
        recipe.inherit(request.params, old), train, None if classes is None else len(classes), old, custom
    )
    for what, summary in [
        ("training data", train),
        *((f'validation set "{n}"', s) for n, s in validation.items()),
    ]:
        labels.check_labels(summary, chosen, classes, custom, what)
    flatten(chosen.params, schema)  # refuses a constraint on a column that is not there
    sources = match_columns(schema, contents.schema, "The data")
    if isinstance(sources, list):
        _check_named_constraints(request.params)
    document, old_bytes = (None, None) if old is None else old.for_ranks(schema, chosen.native)
    missing_codes = _missing_codes(full_schema, request.missing, old)
    job = Job(
        recipe=chosen,
        rounds=request.rounds,
        schema=schema,
        full_schema=full_schema,
        classes=classes,
        missing_codes=missing_codes,
        feature_weights=_feature_weights(request.train.feature_weights, sources),
        old_rounds=old.rounds if old else 0,
        old_attributes=_attributes(old, classes, targets, request.missing, schema, missing_codes)
        | _sparsity(train, old),
        rows=train.rows,
        validation_rows={name: summary.rows for name, summary in validation.items()},
        early_stopping_rounds=request.early_stopping_rounds,
        maximize=request.maximize,
        data_is_kept=request.keeps_data,
        is_checkpointed=request.checkpoint is not None,
        config=request.hooks.config,
        has_objective=custom,
        hooks=cloudpickle.dumps(request.hooks),
    )
    gaps = [] if request.missing is None else [request.missing]
    encoding = _digest([schema.to_json(), None if classes is None else classes.tolist(), *gaps])
    kept = request.train.kept
    if (key := (contents, encoding, chosen.max_bin)) not in kept.edges:
        kept.edges = {key: bins.edge_table(contents.sketch, chosen.max_bin, schema, sources)}
    old_tag = "" if old is None else kept.tags.get(old.digest, old.digest)
    data = [train.digest, encoding, {name: summary.digest for name, summary in validation.items()}]
    identity = _identity(request, job, [*data, old and old.identity])
    return Agreement(job, kept.edges[key], document, old_bytes, old_tag, encoding, identity)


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
    """An old best round is left out: XGBoost's estimators would ignore the new trees for it."""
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


def _identity(request: Request, job: Job, inputs: list[Any]) -> str:
    if request.checkpoint is None:
        return ""
    params = {name: value for name, value in request.params.items() if name not in _NO_PART_OF_IDENTITY}
    weights = None if job.feature_weights is None else job.feature_weights.tolist()
    # Only whether there is such code: the ranks check what it does when they resume.
    code = [
        ["None" if hook is None else "custom"] for hook in (request.hooks.objective, request.hooks.metric)
    ]
    return _digest(
        [inputs, sorted(params.items()), job.rounds, job.early_stopping_rounds, job.maximize, weights, code]
    )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()
