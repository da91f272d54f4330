"""What a query returns."""

from dataclasses import dataclass

import numpy as np

from noisygraph.cluster.sweep import Profile

_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Flow:
    """The support of a flow diffusion, by falling potential. Ties follow `graph.ids`.

    Attributes
    ----------
    nodes, potentials : ndarray
        The ids with x > 0, and their x. Each of them holds exactly its sink.
    n_read : int
        How many nodes the diffusion looked at: those it spread from, and their neighbours.
    """

    nodes: np.ndarray
    potentials: np.ndarray
    n_read: int


@dataclass(frozen=True, eq=False, repr=False)
class Cluster:
    """The cluster around some seeds. Print it for a summary.

    Attributes
    ----------
    nodes, scores : ndarray
        The members' ids and scores: the seeds first, and then by falling score. With a given mass
        the scores are the diffusion's values. Otherwise they lie from 1/2 to 1.
    conductance : float
        The weight of the edges that leave, over the smaller of the volumes inside and outside.
    near_misses : ndarray
        The ids that ranked next, best first.
    profile : Profile
        `sizes`, `volumes` and `conductances` along the ranking: the members, and then others.
    n_read : int
        How many nodes the query met. Their labels are all that it read, beside a fixed sample.
    found : bool
        Whether the evidence is more than a random graph with random labels would give. If it is
        not and no mass was given, `nodes` holds only the seeds, and the rest are near misses.
    evidence : str
        What `found` rests on, in words.
    """

    nodes: np.ndarray
    scores: np.ndarray
    conductance: float
    near_misses: np.ndarray
    profile: Profile
    n_read: int
    found: bool
    evidence: str

    def __repr__(self) -> str:
        size, conductance = len(self.nodes), self.conductance
        return f"Cluster({size:,} nodes, conductance {conductance:.3f}, found={self.found})"

    def __str__(self) -> str:
        verdict = f"A cluster of {len(self.nodes):,} nodes"
        lines = [
            f"{verdict if self.found else 'No evidence of a cluster'}: {self.evidence}.",
            f"Conductance {self.conductance:.3f}; {self.n_read:,} nodes read.",
            f"{'Members' if self.found else 'Nodes'}: {_listed(self.nodes)}",
        ]
        if len(self.near_misses):
            lines.append(f"Near misses: {_listed(self.near_misses)}")
        return "\n".join(lines)


def _listed(ids: np.ndarray) -> str:
    text = ", ".join(map(str, ids[:_SHOWN].tolist()))
    return text if len(ids) <= _SHOWN else f"{text} and {len(ids) - _SHOWN:,} more"
