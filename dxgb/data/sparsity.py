"""What a zero means to a model.

To XGBoost an entry that a sparse matrix leaves out is a missing value, and a zero in a dense one is a number.
So the same rows predict differently in the two forms, unless they are brought into the model's own.
"""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import scipy.sparse

from dxgb.data.schema import Values
from dxgb.errors import InputError

_DENSE_CELLS = 2**22


class Sparsity(StrEnum):
    """The form of a model's training data."""

    DENSE = "dense"
    SPARSE = "sparse"  # every zero was left out
    STORED_ZEROS = "sparse with stored zeros"


def as_trained(values: Values, trained: Sparsity | None) -> Iterator[Values]:
    """Yield `values` (rows, columns) in batches, in the form that the model was trained on.

    If `trained` is None, that form is unknown and nothing is converted.
    """
    if trained is None or scipy.sparse.issparse(values) == (trained is not Sparsity.DENSE):
        yield values
    elif trained is Sparsity.DENSE:
        step = max(1, _DENSE_CELLS // values.shape[1])
        yield from (values[start : start + step].toarray() for start in range(0, values.shape[0], step))
    elif trained is Sparsity.STORED_ZEROS and not values.all():
        raise InputError(
            "The model was trained on sparse data with both stored zeros and absent entries, and a zero in "
            "dense data could be either. Pass sparse data, or missing=0 if the zeros stand for absent "
            "entries, or missing=float('nan') if they are numbers."
        )
    else:
        yield np.where(values == 0, np.float32("nan"), values)


def check_same_form(*sides: tuple[str, Sparsity | None, float | None]) -> None:
    """Raise an `InputError` if one side is sparse and another is dense without `missing=0`.

    Each side is a name for the error message, a form, and a value of `missing`.
    """
    sparse = [name for name, form, _ in sides if form not in (None, Sparsity.DENSE)]
    dense = [name for name, form, missing in sides if form is Sparsity.DENSE and missing != 0]
    if sparse and dense:
        raise InputError(
            f"The {sparse[0]} is sparse, so its absent entries are missing values, and the {dense[0]} is "
            "dense, so its zeros are numbers. Convert one to the other's form, with scipy.sparse.csr_matrix "
            "or .toarray()."
        )
