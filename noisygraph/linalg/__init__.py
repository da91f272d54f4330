"""Sparse linear algebra on graphs. `docs/linalg.md` is the guide.

A sparse matrix may be SciPy's, CuPy's or PyTorch's, and a dense one anything that offers DLPack.
Each function works where its arrays lie, unless it is given a `backend`, and leaves its result
there. It computes in the wider of its inputs' floating-point types, and changes no input.
"""

from noisygraph.linalg.directions import leading_directions, leading_subspace, principal_axes
from noisygraph.linalg.products import propagate, sddmm, spmm
from noisygraph.linalg.scaling import normalise, scale, unit_rows

__all__ = [
    "leading_directions",
    "leading_subspace",
    "normalise",
    "principal_axes",
    "propagate",
    "scale",
    "sddmm",
    "spmm",
    "unit_rows",
]
