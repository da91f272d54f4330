"""What a query keeps beside its diffusion's region, for each of that region's nodes and edges."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.flow.memory import Memory, copy_start, record_type

# The region's edges as the sizing sees them. A node's ties add up to its count of edges. Half of
# that is split evenly and half by weight, so that weights matter but no single one decides.
TIE = record_type(u4="head", f4="strength")
# A node's standing in the candidate at hand: its log `odds` of membership, its `smoothed` label,
# the `anchor` that this adds to the odds, and whether its ties alone have `placed` it inside.
# `best` is its odds in the best candidate so far, and bit k of `rounds` says whether it is in the
# best candidate of round k.
STANDING = record_type(i8="rounds", f4="odds smoothed anchor best", b1="placed")
# A set, as `objective.py` judges it. `volume` counts its members' edges, and `cut` those of their
# ties that leave. `rate` is its members' mean label, and `labels` the evidence that this gives.
# `edges` is the evidence from its edges.
CANDIDATE = record_type(i8="size", f8="volume cut rate labels edges objective", b1="dense labelled")
# The table of candidates holds each round's best, and then the one at hand. The search's rule for
# growth keeps the rounds of any query within this many.
N_ROUNDS = 63

STATE = record_type(
    # The seeds come first among the region's nodes, and the known outsiders end the `n_given`.
    i8="n_seeds n_given "
    # The search: where it stands, and what it returns. `run` is the last run evidence.
    "method step proposal passes round best_round n_ranked last_ranked n_standing n_tied "
    "n_members n_block n_open",
    f8="epsilon max_size conductance run "
    # The graph: its nodes, stored entries and volume, and which weights count as heavy.
    "n_nodes n_entries volume heavy n_heavy "
    # The labels: the fields of `labels.Scores` and of `labels.Background`.
    "unscored low high base_rate n_sampled",
    # `rising` says that this round's labels gained much, and `touches` that an edge joins the
    # result to a seed.
    b1="weighted has_labels exhausted rising complete touches",
)

LEAST_SCORE = 1e-4  # keeps the log odds of the scores 0 and 1 finite


class Notes(NamedTuple):
    """The arrays of a query. `order` and `values` hold a ranking of the region's nodes."""

    states: ndarray
    candidates: ndarray
    standing: ndarray
    order: ndarray
    values: ndarray
    ties: ndarray

    @classmethod
    def empty(cls, n_nodes: int = 0, n_edges: int = 0) -> "Notes":
        by_node = (np.empty(n_nodes, kind) for kind in (STANDING, np.int64, np.float64))
        tables = np.zeros(1, STATE), np.zeros(N_ROUNDS + 1, CANDIDATE)
        return cls._make([*tables, *by_node, np.empty(n_edges, TIE)])

    def fitting(self, region: Memory) -> "Notes":
        """Return these notes, or a copy with as much room as the region has."""
        n_nodes, n_edges = len(region.nodes), len(region.edges)
        if len(self.order) >= n_nodes and len(self.ties) >= n_edges:
            return self
        larger = Notes.empty(max(n_nodes, len(self.order)), max(n_edges, len(self.ties)))
        for old, new in zip(self, larger, strict=True):
            copy_start(old, new)
        return larger
