"""Local diffusions on plain arrays, and the sweep cut. `docs/flow.md` is the guide.

Nodes are row numbers. A `region` is the part of a graph that has been read, in the records of
`memory`. `diffusion` runs the kernels of `solver` on it, and `blocks` is their form for a GPU.
"""

from noisygraph.flow.diffusion import Diffusion, PageRank, Ranking, SaturationError, Solution
from noisygraph.flow.region import Prepared, prepare
from noisygraph.flow.sweep import Sweep, sweep_cut

__all__ = [
    "Diffusion",
    "PageRank",
    "Prepared",
    "Ranking",
    "SaturationError",
    "Solution",
    "Sweep",
    "prepare",
    "sweep_cut",
]
