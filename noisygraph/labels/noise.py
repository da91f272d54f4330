"""The likelihood of people's votes. People err whatever the features are, and independently.

Source s gives a node of class c the label y with probability T_s[c, y] (Dawid and Skene 1979). A
node's likelihood is the product over its votes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import gammaln

from noisygraph.backends import HOST
from noisygraph.labels.votes import Votes

USUAL_RATE = 0.2  # of wrong votes, before any evidence
_STRENGTHS = 2.0 ** np.arange(2, 13, 2)  # tried for the Dirichlet prior of a row of T, in votes
_CROWD_STRENGTHS = 2.0 ** np.arange(3)  # Expected counts are blurred, and hide workers' habits.
_POOLING = 3.0  # votes at the common error rate that each source is taken to have given
# Sources that share a mistake would prove each other right. So where a node has more than a few
# votes, their plain shares have up to this much weight in judging them.
_MAJORITY_WEIGHT, _FEW_VOTES = 0.6, 3
_SUREST = 0.01  # No label is taken to be less likely than this, in judging its batch.
_BATCH_RATES = np.linspace(0, 1, 11)
_BATCH_PRIOR = np.array([0.86, *[0.01] * 9, 0.05])  # Most batches are sound, some wholly wrong.


@dataclass(frozen=True)
class Noise:
    """Row b of `table` is T_s[:, y] for `ballots[b]`, and `accuracy[s, c]` is T_s[c, c].

    Any other ballot is a mistake as likely as the rest. `sizes` counts each source's votes, and
    `complexity` is the log likelihood that fitting T gained by chance.
    """

    ballots: ndarray
    table: ndarray
    accuracy: ndarray
    sizes: ndarray
    complexity: float = 0.0

    @classmethod
    def even(cls, votes: Votes, rates: ndarray | float) -> Noise:
        """Return the noise of sources that err at these rates, evenly over the wrong classes."""
        accuracy = np.ones((votes.n_sources, votes.n_classes)) - np.reshape(rates, (-1, 1))
        sizes = votes.by_source @ votes.matrix.sum(axis=0)
        return cls(votes.ballots, _even_table(accuracy, votes), accuracy, sizes)

    @classmethod
    def untested(cls, votes: Votes) -> Noise:
        """Return where a fit starts: each source knows some classes, and else answers by habit.

        So a source's favourite label counts for little, until other evidence bears it out.
        """
        noise, chance = cls.even(votes, USUAL_RATE), 1 / votes.n_classes
        if votes.n_sources == 1:
            return noise
        habit = (votes.matrix.sum(axis=0) + chance) / (noise.sizes[votes.sources] + 1)
        return replace(noise, table=(votes.names + np.maximum(habit, chance)[:, None]) / 2)

    @property
    def rate(self) -> float:
        """The chance of a wrong label, as a mean over votes and true classes."""
        return float(np.average(1 - self.accuracy.mean(axis=1), weights=self.sizes + 1e-9))

    def log_likelihood(self, votes: Votes) -> ndarray:
        """Return log P(each node's votes | class), of shape (len(votes), C)."""
        table = self.table
        if votes.ballots is not self.ballots:
            table = _even_table(self.accuracy, votes)
            _, new, old = np.intersect1d(votes.ballots, self.ballots, True, True)
            table[new] = self.table[old]
        logs = votes.matrix @ np.log(table, dtype=np.float32)
        if len(rows := np.flatnonzero(votes.doubt)):
            doubt = votes.doubt[rows, None]
            top = logs[rows].max(axis=1, keepdims=True)
            sound = np.exp(logs[rows] - top)
            wrong = (sound.sum(axis=1, keepdims=True) - sound) / (votes.n_classes - 1)
            logs[rows] = top + np.log((1 - doubt) * sound + doubt * wrong + 1e-30)
        return logs

    def reestimated(self, votes: Votes, belief: ndarray, confused: bool) -> Noise:
        """Return the expected T under `belief` (m, C): the M-step.

        Mistakes are even over the wrong classes, unless `confused`. T is then only shrunk towards
        that, by the strength that gives the counts the highest marginal likelihood.
        """
        if votes.n_sources > 1:
            share = _MAJORITY_WEIGHT * (1 - _FEW_VOTES / np.maximum(votes.totals, _FEW_VOTES))
            belief = belief + share * (votes.shares - belief)
        counts = (votes.by_ballot @ (belief * (1 - votes.doubt[:, None]))).astype(np.float64)
        totals = votes.by_source @ counts
        right = votes.by_source @ (counts * votes.names)
        given = totals.sum(axis=1)
        wrong = (totals - right).sum(axis=1)
        pooled = (wrong.sum() + 0.1) / (given.sum() + 0.5)
        rates = (wrong + _POOLING * pooled) / (given + _POOLING)
        accuracy = np.repeat(1 - rates[:, None], votes.n_classes, axis=1)
        table, complexity = _even_table(accuracy, votes), 0.0
        if confused:
            strengths = _STRENGTHS if votes.n_sources == 1 else _CROWD_STRENGTHS
            strength, evidence = _best_strength(strengths, table, counts, totals)
            table = (counts + strength * table) / (totals[votes.sources] + strength)
            accuracy = (right + strength * accuracy) / (totals + strength)
            complexity = float((counts * np.log(table)).sum() - evidence)
        return Noise(votes.ballots, table, accuracy, self.sizes, complexity)

    def noisier(self, votes: Votes, level: float) -> Noise:
        """Add `level` to the log odds that each vote is wrong. `votes` has the same ballots."""
        factor = np.exp(np.clip(level, -5, 5))
        total = self.accuracy + factor * (1 - self.accuracy)
        table = self.table * np.where(votes.names, 1, factor) / total[votes.sources]
        return replace(self, table=table, accuracy=self.accuracy / total)

    def level_gradients(self, votes: Votes) -> ndarray:
        """Return the derivative of `log_likelihood` in the level of `noisier`, but for doubt."""
        return votes.matrix @ (self.accuracy[votes.sources] - votes.names).astype(np.float32)


def batch_rates(batches: ndarray, agreement: ndarray, n_classes: int) -> ndarray:
    """Return each batch's expected share of labels that are wrong because of the batch.

    `agreement` is each label's probability under experts that saw no label of its batch. Those
    experts err alike on a batch's nodes, so n labels count as sqrt(n).
    """
    agreement = agreement.clip(_SUREST, 1 - _SUREST)
    wrong = (1 - agreement) / (n_classes - 1)
    n_batches = batches.max(initial=0) + 1
    logs = (np.log((1 - rate) * agreement + rate * wrong) for rate in _BATCH_RATES)
    evidence = np.column_stack([np.bincount(batches, each, n_batches) for each in logs])
    tempered = evidence / np.sqrt(np.bincount(batches, minlength=n_batches) + 1)[:, None]
    rates = HOST.softmax(tempered + np.log(_BATCH_PRIOR)) @ _BATCH_RATES
    return rates.clip(max=1 - _SUREST**2)


def _even_table(accuracy: ndarray, votes: Votes) -> ndarray:
    own = accuracy[votes.sources]
    return np.where(votes.names, own, (1 - own) / (votes.n_classes - 1))


def _best_strength(
    strengths: ndarray, prior: ndarray, counts: ndarray, totals: ndarray
) -> tuple[float, float]:
    """Return the Dirichlet prior's strength that suits the counts best, and their log evidence."""
    seen, strengths = counts > 1e-3, strengths[:, None]
    cells = strengths * prior[seen]
    evidence = (gammaln(cells + counts[seen]) - gammaln(cells)).sum(axis=1)
    evidence -= (gammaln(strengths + totals[totals > 0]) - gammaln(strengths)).sum(axis=1)
    return strengths.item(evidence.argmax()), float(evidence.max())
