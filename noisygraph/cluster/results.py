"""What a query returns, and what can be worked out from it later: scales, reasons and sides."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from noisygraph.cluster.html import described
from noisygraph.cluster.scales import nested_groups
from noisygraph.data.graph import Graph
from noisygraph.data.surroundings import among
from noisygraph.flow import Sweep, sweep_cut
from noisygraph.markup import in_notebook

_SHOWN = 10
_DETOUR = 1e4  # the cost of a step to a non-member, which is more than any path among members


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
class Scale:
    """One of the nested groups around the seeds: its ids, and their conductance."""

    nodes: np.ndarray
    conductance: float

    def __repr__(self) -> str:
        return f"Scale({len(self.nodes):,} nodes, conductance {self.conductance:.3f})"


@dataclass(eq=False)
class Explored:
    """What a query leaves behind, as rows of the graph. Each part is worked out when first used.

    `ranking` starts with the `size` members, whose first are the seeds, and `labels` holds theirs.
    `opened` is the rows whose edges were read. A self-sized query also leaves its `outside`.
    """

    graph: Graph
    ranking: np.ndarray
    size: int
    n_seeds: int
    labels: np.ndarray | None
    opened: np.ndarray
    found: bool
    outside: np.ndarray | None

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result holds all its parts, and not the graph."""
        if "graph" not in vars(self):  # It was pickled before, or is on its way from a worker.
            return vars(self)
        parts = "profile", "scales", "links", "reasons", "odd"
        return {name: getattr(self, name) for name in (*parts, "size", "n_seeds")}

    @cached_property
    def profile(self) -> Sweep:
        return sweep_cut(self.graph, self.ranking)

    @cached_property
    def scales(self) -> list[Scale]:
        nested = [self.ranking[: self.size]] * self.found
        if self.found and self.outside is not None:
            nested = nested_groups(self.graph, nested[0], self.n_seeds, self.outside)
        return [
            Scale(self.graph.ids_of(rows), float(sweep_cut(self.graph, rows).conductances[-1]))
            for rows in nested
        ]

    @cached_property
    def links(self) -> sp.csr_array:
        """The edges among the members."""
        return among(self.graph.stored, self.ranking[: self.size])

    @cached_property
    def reasons(self) -> dict[str, np.ndarray]:
        members, links = self.ranking[: self.size], self.links
        degree = self.graph.stored.degree[members]
        rows, parents = self._tree
        ids = self.graph.ids_of(rows).tolist()
        paths = np.empty(self.size, object)
        for member in range(self.size):
            path = [member]
            while parents[path[-1]] >= 0:
                path.append(parents[path[-1]])
            paths[member] = [ids[k] for k in reversed(path)] if path[-1] < self.n_seeds else []
        return {
            "label": np.full(self.size, None) if self.labels is None else self.labels,
            "ties": np.diff(links.indptr),
            "share": links.sum(axis=1) / np.where(degree > 0, degree, 1),
            "path": paths,
        }

    @cached_property
    def odd(self) -> np.ndarray | None:
        """Mark the members on the other side from the first seed, or None if sides are unclear."""
        members = self.ranking[: self.size]
        links = among(self.graph.stored, np.append(members, np.setdiff1d(self.opened, members)))
        # In a part that the first seed does not reach, another seed is taken to be on its side.
        _, parts = connected_components(links, directed=False)
        firsts = np.unique(parts, return_index=True)[1]
        hops = dijkstra(links, indices=firsts, unweighted=True, min_only=True)
        odd = hops % 2 == 1
        i, j = links.nonzero()
        return None if (odd[i] == odd[j]).any() else odd[: self.size]

    @property
    def _tree(self) -> tuple[np.ndarray, np.ndarray]:
        """Return rows, members first, and each one's parent on its strongest path from a seed.

        A path is as strong as the chance that a random walk takes it. It leaves the members only
        where they are not connected.
        """
        members = self.ranking[: self.size]
        rows = np.append(members, np.setdiff1d(self.opened, members))
        steps = among(self.graph.stored, rows).tocoo()
        surprise = np.log(self.graph.stored.degree[rows][steps.row]) - np.log(steps.data)
        steps.data = np.maximum(surprise, 1e-9) + _DETOUR * (steps.col >= self.size)
        seeds = np.arange(self.n_seeds)
        return rows, dijkstra(steps, indices=seeds, min_only=True, return_predecessors=True)[1]


@dataclass(frozen=True, eq=False, repr=False)
class Cluster:
    """The cluster around some seeds. Print it for a summary, or show it in a notebook.

    Attributes
    ----------
    nodes, scores : ndarray
        The members' ids and scores: the seeds first, and then by falling score. With a given mass
        the scores are the diffusion's values. Otherwise each is the probability that its node is a
        member.
    conductance : float
        The weight of the edges that leave, over the smaller of the volumes inside and outside.
    near_misses : ndarray
        The ids that ranked next, best first.
    n_read : int
        How many nodes the query met. Their labels are all that it read, beside a fixed sample.
    found : bool
        Whether these members are more than a random graph with random labels would give. If not,
        and no mass was given, `nodes` holds only the seeds, and the rest are near misses.
    evidence : str
        What `found` rests on, in words.
    strength : float
        How far beyond chance the cluster is: the log-likelihood ratio of its edges, less the log of
        the number of such sets, plus that of its labels. It is 0 if nothing was found.
    """

    nodes: np.ndarray
    scores: np.ndarray
    conductance: float
    near_misses: np.ndarray
    n_read: int
    found: bool
    evidence: str
    strength: float
    _explored: Explored
    _kept: np.ndarray | slice = field(default_factory=lambda: slice(None))

    @property
    def profile(self) -> Sweep:
        """`sizes`, `volumes` and `conductances` along the ranking: the members, and then others."""
        return self._explored.profile

    @property
    def scales(self) -> list[Scale]:
        """Nested groups around the seeds that are beyond chance, smallest first.

        The cluster itself is one of them. The others let you step in to a core, or out to a
        community.
        """
        return self._explored.scales

    @property
    def seeds(self) -> np.ndarray:
        """The ids of the seeds among `nodes`."""
        return self.nodes[: np.sum(self._places < self._explored.n_seeds)]

    @property
    def links(self) -> sp.csr_array:
        """The weights of the edges among the members, in the order of `nodes`."""
        return self._explored.links[self._places][:, self._places]

    def member_table(self) -> dict[str, np.ndarray]:
        """Return why each member is in the cluster, as columns that a data frame takes.

        The columns are "id", "score", "label" as given, "ties" (its edges to members), "share" (of
        its edge weight that those have), and "path": the ids along its strongest path from a seed.

        Examples
        --------
        >>> from noisygraph import Graph, local_cluster
        >>> graph = Graph.from_edges(list("aabbcdxxy"), list("bccddxyzz"))
        >>> table = local_cluster(graph, "a", mass=14).member_table()
        >>> table["id"].tolist(), table["ties"].tolist(), table["path"][-1]
        (['a', 'b', 'c', 'd'], [2, 3, 3, 2], ['a', 'c', 'd'])
        """
        reasons = {name: column[self._kept] for name, column in self._explored.reasons.items()}
        return {"id": self.nodes, "score": self.scores} | reasons

    def one_side(self, side: str = "seeds") -> Cluster:
        """Return the cluster with only the members on one side of a two-sided graph.

        `side` is "seeds" for the first seed's side, or "other". The conductance, the evidence, the
        scales and each member's reasons are still those of the whole cluster.
        """
        if side not in ("seeds", "other"):
            raise ValueError(f'side must be "seeds" or "other", not {side!r}')
        if (odd := self._explored.odd) is None:
            raise ValueError(
                "the graph is not two-sided around these seeds: it has a cycle of odd length, such "
                "as a triangle. Keep only the types of edge that join the two sides"
            )
        kept = odd[self._kept] == (side == "other")
        return replace(
            self,
            nodes=self.nodes[kept],
            scores=self.scores[kept],
            near_misses=self.near_misses[:0],
            _kept=self._places[kept],
        )

    @property
    def _places(self) -> np.ndarray:
        return np.arange(self._explored.size)[self._kept]

    def __repr__(self) -> str:
        size, conductance = len(self.nodes), self.conductance
        return f"Cluster({size:,} nodes, conductance {conductance:.3f}, found={self.found})"

    def __str__(self) -> str:
        lines = [
            *self.summary(),
            f"{'Members' if self.found else 'Nodes'}: {_listed(self.nodes)}",
        ]
        if len(self.near_misses):
            lines.append(f"Near misses: {_listed(self.near_misses)}")
        return "\n".join(lines)

    def summary(self) -> list[str]:
        """Return a few sentences on what was found."""
        found = f"A cluster of {len(self.nodes):,} nodes"
        lines = [
            f"{found if self.found else 'No evidence of a cluster'}: {self.evidence}.",
            f"Conductance {self.conductance:.3f}; {self.n_read:,} nodes read.",
        ]
        if len(self.scales) > 1:
            sizes = ", ".join(f"{len(scale.nodes):,}" for scale in self.scales)
            lines.append(f"Sizes of the nested groups around the seeds: {sizes}.")
        return lines

    def _repr_html_(self) -> str:
        return in_notebook(*described(self, lambda _: "", _SHOWN))


def _listed(ids: np.ndarray) -> str:
    text = ", ".join(map(str, ids[:_SHOWN].tolist()))
    return text if len(ids) <= _SHOWN else f"{text} and {len(ids) - _SHOWN:,} more"
