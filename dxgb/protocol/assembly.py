"""Putting a run's model together. The client does it for the result, and a rank for a callback that asks."""

import json
from collections.abc import Mapping, Sequence

import xgboost

from dxgb.model import attributes, dictionary, inheritance
from dxgb.model.document import Document, from_bytes, splice
from dxgb.model.params import flatten
from dxgb.model.rerouting import treat_as_missing
from dxgb.protocol.plan import TrainingPlan

_NOT_THE_MODELS = ("base_score", "nthread", "verbosity")


def assemble(
    plan: TrainingPlan, old: Document | None, added: Sequence[bytes], notes: Mapping[str, str]
) -> xgboost.Booster:
    """The old trees and the models in `added` as one, with its categories, names and attributes."""
    if plan.native and added:
        old, added = None, added[-1:]
    if old is None and len(added) == 1 and not plan.schema.categories:
        return describe(plan, from_bytes(added[0]), notes)
    document = splice(*([old] if old else []), *(Document.of(from_bytes(raw)) for raw in added))
    treat_as_missing(document, plan.full_schema, dictionary.appended_codes(plan.schema, plan.full_schema))
    treat_as_missing(
        document, plan.full_schema, {column: [code] for column, code in plan.missing_codes.items()}
    )
    dictionary.write(document, plan.full_schema)
    return describe(plan, document.booster(), notes)


def describe(plan: TrainingPlan, booster: xgboost.Booster, notes: Mapping[str, str]) -> xgboost.Booster:
    """Give a model the plan's names, attributes and parameters. `notes` are attributes set during the run."""
    booster.feature_names = plan.schema.names and list(plan.schema.names)
    booster.feature_types = list(plan.schema.settled().types or ()) or None
    stages = json.loads(plan.attributes.get(attributes.STAGES, "[]"))
    if added := booster.num_boosted_rounds() - plan.old_rounds:
        stages.append({"rounds": added, "rows": plan.rows})
    booster.set_attr(**dict.fromkeys(booster.attributes()))
    booster.set_attr(**{**plan.attributes, **notes, attributes.STAGES: json.dumps(stages)})
    params = [pair for pair in flatten(plan.params, plan.schema) if pair[0] not in _NOT_THE_MODELS]
    with xgboost.config_context(verbosity=0):  # the ranks have reported any warning
        booster.set_param(params)
        inheritance.store(booster, params)
    return booster
