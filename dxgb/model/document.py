"""A model's JSON, open for editing. Its trees stay text, so a large model is not parsed.

New rounds are boosted as a model of their own, on the old model's margins, and then spliced onto it. With
three classes, and so three trees a round:

                       old, 2 rounds    new, 1 round    spliced
    tree ids           0 1 2 3 4 5      0 1 2           0 1 2 3 4 5 6 7 8
    tree_info          0 1 2 0 1 2      0 1 2           0 1 2 0 1 2 0 1 2    (each tree's class)
    iteration_indptr   0 3 6            0 3             0 3 6 9              (each round's first tree)

The result keeps the old model's intercept. The new one's never counted, since a base margin replaces it.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import xgboost

# XGBoost writes no white space and sorts keys, so a tree ends with its `tree_param` object.
_TREES = b'"trees":['
_TREE_END = re.compile(rb'"size_leaf_vector":"\d+"\}\}')
_TREE_ID = re.compile(rb'"id":\d+')


@dataclass
class Document:
    """A model as its header and the text of each tree."""

    header: dict[str, Any]  # everything but the trees
    trees: list[bytes]

    @classmethod
    def of(cls, booster: xgboost.Booster) -> Document:
        text = bytes(booster.save_raw("json"))
        if _TREES not in text:
            return cls(json.loads(text), [])
        first = end = text.index(_TREES) + len(_TREES)
        trees: list[bytes] = []
        for match in _TREE_END.finditer(text, first):
            trees.append(text[end + bool(trees) : match.end()])
            end = match.end()
        return cls(json.loads(text[:first] + text[end:]), trees)

    @property
    def learner(self) -> dict[str, Any]:
        learner: dict[str, Any] = self.header["learner"]
        return learner

    @property
    def model(self) -> dict[str, Any]:
        booster = self.learner["gradient_booster"]
        model: dict[str, Any] = booster.get("gbtree", booster)["model"]
        return model

    @property
    def is_additive(self) -> bool:
        """Whether more rounds only add trees: not so for dart and linear models."""
        return self.learner["gradient_booster"]["name"] == "gbtree" and not self.model.get("weight_drop")

    def copy(self) -> Document:
        return Document(json.loads(json.dumps(self.header)), list(self.trees))

    def append(self, other: Document) -> None:
        """Add the rounds of a model that was boosted on this one's margins."""
        count = len(self.trees)
        self.trees += [_TREE_ID.sub(b'"id":%d' % (count + i), tree, 1) for i, tree in enumerate(other.trees)]
        self.model["tree_info"] += other.model["tree_info"]
        self.model["iteration_indptr"] += [count + end for end in other.model["iteration_indptr"][1:]]
        self.model["gbtree_model_param"]["num_trees"] = str(len(self.trees))
        self.learner["objective"] = other.learner["objective"]

    def drop_trees(self) -> None:
        self.trees = []
        self.model.update(tree_info=[], iteration_indptr=[0])
        self.model["gbtree_model_param"]["num_trees"] = "0"

    def booster(self) -> xgboost.Booster:
        header = json.dumps(self.header, separators=(",", ":"), ensure_ascii=False).encode()
        before, marker, after = header.partition(_TREES)
        return from_bytes(b"".join([before, marker, b",".join(self.trees), after]))


def splice(first: Document, *others: Document) -> Document:
    """Return a new document with the rounds of all the given ones, in order."""
    whole = first.copy()
    for other in others:
        whole.append(other)
    return whole


def from_bytes(raw: bytes) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(raw))


def to_bytes(booster: xgboost.Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))
