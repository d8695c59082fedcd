"""Making finished trees send some categories the way of a missing value.

A categorical split lists the codes that go right, and has a default side for missing values. Take the codes
0 to 2, a split that sends {1} right, and 1,000 new codes that must count as missing:

    default left    nothing changes, since a code that is not listed goes left
    default right   either list {1, 3, ..., 1002},
                    or swap the split's children, make left the default, and list {0, 2}

The second keeps the model small. It renumbers leaves, so it is used only where it saves much.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from dxgb.data.schema import Schema
from dxgb.model.document import Document

_WORTH_A_SWAP = 256  # codes saved in one split
_BY_NODE = (
    *("left_children", "right_children", "default_left", "split_indices", "split_conditions", "split_type"),
    *("base_weights", "loss_changes", "sum_hessian"),
)


def treat_as_missing(document: Document, schema: Schema, codes: Mapping[int, Sequence[int]]) -> None:
    """Rewrite the document's trees so that they treat `codes` as missing values.

    `codes` is keyed by column. `schema` has all the model's categories, including those.
    """
    missing = {column: set(given) for column, given in codes.items()}
    others = {column: set(range(len(schema.categories[column]))) - missing[column] for column in codes}
    if codes:
        document.trees = [_rerouted(tree, missing, others) for tree in document.trees]


def _rerouted(text: bytes, missing: Mapping[int, set[int]], others: Mapping[int, set[int]]) -> bytes:
    tree = json.loads(text)
    places = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    listed = {node: set(tree["categories"][start : start + size]) for node, start, size in places}
    for node in sorted(listed, reverse=True):  # a swap moves only nodes that are done
        if (column := tree["split_indices"][node]) not in missing:
            continue
        right, default_left = listed[node] - missing[column], tree["default_left"][node]
        if default_left and right:
            listed[node] = right
        elif default_left:  # XGBoost loads no split that lists nothing
            listed[node] = others[column] | missing[column]
            _swap_children(tree, node, listed)
        elif len(right) + len(missing[column]) - _WORTH_A_SWAP > len(others[column]) - len(right) > 0:
            listed[node] = others[column] - right
            _swap_children(tree, node, listed)
        else:
            listed[node] = right | missing[column]
    nodes = tree["categories_nodes"] = sorted(listed)
    tree["categories"] = [*sorted(listed[node]) for node in nodes]
    tree["categories_sizes"] = [len(listed[node]) for node in nodes]
    tree["categories_segments"] = list(accumulate(tree["categories_sizes"], initial=0))[:-1]
    return json.dumps(tree, separators=(",", ":")).encode()


def _swap_children(tree: dict[str, Any], node: int, listed: dict[int, set[int]]) -> None:
    """Exchange the two sides of a split, and flip its default side.

    XGBoost expects the right child to follow the left one, so the two nodes exchange their contents.
    """
    left, right = tree["left_children"][node], tree["right_children"][node]
    tree["default_left"][node] = 1 - tree["default_left"][node]
    for name in _BY_NODE:
        width = len(tree[name]) // len(tree["parents"])  # vector leaves have several weights a node
        one, other = (slice(child * width, (child + 1) * width) for child in (left, right))
        tree[name][one], tree[name][other] = tree[name][other], tree[name][one]
    listed |= {to: listed.pop(source) for source, to in ((left, right), (right, left)) if source in listed}
    for child in (left, right):
        if tree["left_children"][child] >= 0:
            tree["parents"][tree["left_children"][child]] = tree["parents"][tree["right_children"][child]] = (
                child
            )
