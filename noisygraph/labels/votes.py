"""Who gave which label to which node, with sources that repeat each other counted once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends.base import entry_rows

# Two sources are copies to the degree exp(-this * their disagreements / those expected by chance).
_COPY_DECAY = 20.0
_MOST_PAIRS = 2**24  # of votes on one node that are compared for that


@dataclass(frozen=True)
class Votes:
    """`matrix[i, b]` is the weight with which node i got ballot b: one label from one source.

    The sorted `ballots` are source * `n_classes` + label. With probability `doubt`, a node's votes
    are wrong because its batch is.
    """

    matrix: sp.csr_array
    ballots: ndarray
    n_sources: int
    n_classes: int
    doubt: ndarray

    @classmethod
    def of(
        cls, nodes: ndarray, sources: ndarray, codes: ndarray, n_nodes: int, n_classes: int
    ) -> Votes:
        """Gather a vote for each entry. Copies of a source share the weight 1."""
        _, sources = np.unique(sources, return_inverse=True)
        ballots, columns = np.unique(sources * n_classes + codes, return_inverse=True)
        entries = np.ones(len(nodes), np.float32), (nodes, columns)
        matrix = sp.csr_array(entries, (n_nodes, len(ballots)))
        doubt = np.zeros(n_nodes, "f4")
        votes = cls(matrix, ballots, sources.max(initial=0) + 1, n_classes, doubt)
        if votes.n_sources > 1:
            matrix.data /= _copies(votes)[votes.sources[matrix.indices]]
        return votes

    @classmethod
    def once(cls, codes: ndarray, n_classes: int) -> Votes:
        """Return the votes of one source that gave these labels, with -1 for none."""
        rows = np.flatnonzero(codes >= 0)
        return cls.of(rows, np.zeros_like(rows), codes[rows], len(codes), n_classes)

    def __len__(self) -> int:
        return len(self.doubt)

    def __getitem__(self, rows: ndarray) -> Votes:
        """Return the votes of `rows`, with only the ballots that occur there."""
        matrix = self.matrix[rows]
        used = np.bincount(matrix.indices, minlength=len(self.ballots)) > 0
        parts = matrix.data, (np.cumsum(used) - 1)[matrix.indices], matrix.indptr
        matrix = sp.csr_array(parts, (len(rows), used.sum()))
        return replace(self, matrix=matrix, ballots=self.ballots[used], doubt=self.doubt[rows])

    @cached_property
    def sources(self) -> ndarray:
        """Each ballot's source."""
        return self.ballots // self.n_classes

    @cached_property
    def labels(self) -> ndarray:
        """Each ballot's label."""
        return self.ballots % self.n_classes

    @cached_property
    def names(self) -> ndarray:
        """A mask (ballots, C) of the class that each ballot names."""
        return self.labels[:, None] == np.arange(self.n_classes)

    @cached_property
    def by_ballot(self) -> sp.csc_array:
        return self.matrix.T

    @cached_property
    def by_source(self) -> sp.csc_array:
        """The matrix that adds up the ballots of each source."""
        return membership(self.sources, self.n_sources)

    @cached_property
    def voted(self) -> ndarray:
        """The rows that have a vote."""
        return np.flatnonzero(np.diff(self.matrix.indptr))

    @cached_property
    def shares(self) -> ndarray:
        """Each class's share (m, C) of a node's votes."""
        return self.counts() / (self.totals + np.float32(1e-9))

    @cached_property
    def totals(self) -> ndarray:
        """The weight (m, 1) of each node's votes."""
        return self.matrix.sum(axis=1)[:, None]

    def counts(self) -> ndarray:
        """Return the weight (m, C) of each node's votes for each class."""
        return self.matrix @ self.names.astype(np.float32)


def membership(codes: ndarray, n_codes: int) -> sp.csc_array:
    """Return the matrix (n_codes, m) whose product with m rows sums those of each code."""
    m = len(codes)
    return sp.csc_array((np.ones(m, np.float32), codes, np.arange(m + 1)), shape=(n_codes, m))


def _copies(votes: Votes) -> ndarray:
    """Return how many sources, itself included, stand behind an average vote of each source."""
    n_pairs = np.square(np.diff(votes.matrix.indptr), dtype=float).sum()
    votes = votes[votes.voted[:: int(1 + n_pairs // _MOST_PAIRS)]]
    rows, columns = entry_rows(votes.matrix), votes.matrix.indices
    _, answers = np.unique(rows * np.int64(votes.n_classes) + votes.labels[columns], False, True)

    def pairs(items: ndarray) -> sp.csr_array:
        shape = votes.n_sources, items.max() + 1
        gave = sp.csr_array((np.ones(len(items)), (votes.sources[columns], items)), shape)
        return gave @ gave.T

    met = pairs(rows)
    sizes = np.bincount(votes.sources[columns], minlength=votes.n_sources)
    (s, t), shared = met.nonzero(), met.data
    differ = np.maximum(shared - pairs(answers)[s, t], 0)
    alike = np.exp(-_COPY_DECAY * (differ + 1) / (shared * (1 - 1 / votes.n_classes) + 1))
    others = np.bincount(s, alike * shared * (s != t), votes.n_sources)
    return 1 + others / np.maximum(sizes, 1)
