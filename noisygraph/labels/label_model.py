"""The label model: the likelihood of all that was said about a node, given its true class.

Sources err independently of each other. Source s gives a node of class c the label y with
probability T_s[c, y], so the likelihood of c is the product of those entries over the node's votes.

- A source that names several classes has a confusion matrix. Its silence says nothing.
- A source that only ever names one class is a rule. Its silence counts against that class, the
  more so the more often it fires.
- Known positives are a source that calls every other node 0, and never mistakes a 0 for a 1.
- With probability `doubt`, the node's label is wrong whatever its source. That is 1 if a reviewer
  rejected it, and else the noise rate of its group.
- A verdict rules out every other class.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.special import gammaln

from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks
from noisygraph.data.labels import UNLABELLED, Annotations, indicators
from noisygraph.storage.schema import record

_RULED_OUT = -80.0  # a log likelihood whose exponential float32 can still hold
_FIRST_ACCURACY = 0.8  # of any source, before there is evidence
_STRENGTHS = np.array([10.0, 30, 100, 300, 1000])  # of the priors on a confusion row, in labels
_POOLING = 3.0  # labels at the common rate that each source is taken to have given
_AGREEMENT_STRENGTH = 30.0  # labels at the first accuracy, against the evidence of other votes
_AGREEMENT_SIZE = 2**20  # nodes times classes that are looked at for that
_MOST_FIRING = 0.9  # No rule is taken to find all of its class.
# One source's mistakes resemble each other, so n of its labels teach as much as
# n / (1 + n / _SATURATION) labels from separate sources would (Kish's design effect).
_SATURATION = 25.0
_FULL_WEIGHT = 0.95  # the quantile of the nodes' weights from which they count in full
_CHECKS_A_CLASS = 5  # labels from other sources that it takes to check a dominant one
_SUREST = 0.01  # No label is taken to be less likely than this, in judging its group.
_GROUP_RATES = np.linspace(0, 1, 11)
_GROUP_PRIOR = np.array([0.86, *[0.01] * 9, 0.05])  # Most groups are sound, and some wholly wrong.


@record("votes")
@dataclass(frozen=True)
class Votes:
    """What was said about some nodes.

    Node i's votes are `ballots[starts[i]:starts[i + 1]]`. Each is a row of the label model, and so
    stands for one source and one label. `codes` is the label that a node's votes add up to, and
    `verified` its true class; both are -1 where there is none.
    """

    starts: ndarray
    ballots: ndarray
    codes: ndarray
    verified: ndarray
    doubt: ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: ndarray) -> Votes:
        """Return the votes of `rows`. Nothing was said about row -1."""
        known = rows >= 0
        counts = (self.starts[rows + 1] - self.starts[rows]) * known
        starts = np.append(0, np.cumsum(counts))
        entries = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        codes, verified = (
            np.where(known, x[rows], UNLABELLED) for x in (self.codes, self.verified)
        )
        return Votes(starts, self.ballots[entries], codes, verified, self.doubt[rows] * known)

    def matrix(self, n_ballots: int) -> sp.csr_array:
        """Return a row for each node, with a one for each of its votes."""
        if n_ballots not in self._matrices:  # A calibration asks for it hundreds of times.
            parts = np.ones(len(self.ballots), np.float32), self.ballots, self.starts
            self._matrices[n_ballots] = sp.csr_array(parts, shape=(len(self), n_ballots))
        return self._matrices[n_ballots]

    @cached_property
    def _matrices(self) -> dict[int, sp.csr_array]:
        return {}

    @property
    def reviewed(self) -> ndarray:
        """A mask of the nodes that were verified, or whose label was rejected."""
        return (self.verified >= 0) | (self.doubt == 1)

    @property
    def best_codes(self) -> ndarray:
        """Each node's verdict, or else its label."""
        return np.where(self.verified >= 0, self.verified, self.codes)


@record("label model")
@dataclass(frozen=True)
class LabelModel:
    """Row b of `table` is T_s[:, y] for s = `sources[b]` and y = `labels[b]`.

    Only the pairs of source and label that occur have a row. `accuracy[s, c]` is T_s[c, c], and
    `sizes[s]` counts the source's votes. `silence` is the log likelihood of each class if no rule
    fires; a rule's row of `table` holds the odds that it does.
    """

    sources: ndarray
    labels: ndarray
    table: ndarray
    accuracy: ndarray
    sizes: ndarray
    positives_only: bool
    silence: ndarray

    @property
    def n_classes(self) -> int:
        return int(self.table.shape[1])

    @property
    def rate(self) -> float:
        """The chance of a wrong label, as a mean over votes and true classes."""
        return float(self.sizes @ (1 - self.accuracy.mean(axis=1)) / max(self.sizes.sum(), 1))

    @cached_property
    def _agrees(self) -> ndarray:
        return self.labels[:, None] == np.arange(self.n_classes)

    @cached_property
    def _is_rule(self) -> ndarray:
        """For each source."""
        return np.bincount(self.sources, minlength=len(self.sizes)) == 1

    def log_likelihood(self, votes: Votes, verdicts: bool = True) -> ndarray:
        """Return log P(all that was said | class), of shape (len(votes), C)."""
        logs = np.log(self.table + 1e-30).astype(np.float32)
        result = votes.matrix(len(logs)) @ logs
        if self.silence.any():
            result[votes.codes >= 0] += self.silence
        if len(rows := np.flatnonzero(votes.doubt * (verdicts or votes.doubt < 1))):
            doubt, top = votes.doubt[rows, None], result[rows].max(axis=1, keepdims=True)
            sound = np.exp(result[rows] - top)
            others = (1 - indicators(votes.codes[rows], self.n_classes)) / (self.n_classes - 1)
            wrong = others * sound.sum(axis=1, keepdims=True)
            result[rows] = top + np.log((1 - doubt) * sound + doubt * wrong + 1e-30)
        if verdicts and len(rows := np.flatnonzero(votes.verified >= 0)):
            result[rows] += _RULED_OUT * (1 - indicators(votes.verified[rows], self.n_classes))
        return result

    def reestimated(self, votes: Votes, belief: ndarray, even: bool) -> LabelModel:
        """Return the expected tables under `belief` (m, C): the M-step of Dawid and Skene.

        Each source's confusion is shrunk towards noise that is even over the wrong classes: wholly
        if `even`, and else by the strength that gives the counts the highest marginal likelihood.
        """
        n_sources, sources, agrees = len(self.sizes), self.sources, self._agrees
        sound = belief * (1 - votes.doubt[:, None])
        counts = (votes.matrix(len(sources)).T @ sound).astype(np.float64)
        totals = tally(sources, counts, n_sources)
        right = np.zeros_like(totals)
        right[sources, self.labels] = counts[agrees]
        wrong, given = (totals - right).sum(axis=1), totals.sum(axis=1)
        pooled = (wrong.sum() + 0.1) / (given.sum() + 0.5)
        rates = ((wrong + _POOLING * pooled) / (given + _POOLING))[:, None]
        prior = np.where(agrees, 1 - rates[sources], rates[sources] / (self.n_classes - 1))
        strength = 1e12 if even else _best_strength(prior, counts, totals, ~self._is_rule, sources)
        table = (counts + strength * prior) / (totals[sources] + strength)
        accuracy = (right + strength * (1 - rates)) / (totals + strength)
        rule = self._is_rule
        table[rule[sources]], accuracy[rule] = self.table[rule[sources]], self.accuracy[rule]
        return replace(self, table=table, accuracy=accuracy)

    def agreed(self, votes: Votes) -> LabelModel:
        """Return the model in which each source has one accuracy, judged by the other votes alone.

        This is where a fit starts, and all that is learnt of a rule: the experts would only repeat
        the rule, since they read the same features. Sources often agree only because they are
        alike, so agreement never raises an accuracy, and disagreement lowers it.
        """
        cast, rule = votes.matrix(len(self.labels)).T, self._is_rule[self.sources]
        sizes = np.bincount(self.sources, cast.sum(axis=1), len(self.sizes))
        right = (cast @ HOST.softmax(self.log_likelihood(votes)))[self._agrees]
        right = np.bincount(self.sources, right, len(sizes)) + _AGREEMENT_STRENGTH * _FIRST_ACCURACY
        accuracy = (right / (sizes + _AGREEMENT_STRENGTH)).clip(1 / self.n_classes, _FIRST_ACCURACY)
        model = self.with_accuracy(accuracy)
        # With classes of equal size, Bayes' rule turns a rule's precision into a chance of firing.
        coverage = ((sizes + 1) / (len(votes) + 2))[self.sources[rule], None]
        fires = np.minimum(model.table[rule] * coverage * self.n_classes, _MOST_FIRING)
        model.table[rule] = fires / (1 - fires)
        return replace(model, silence=np.log1p(-fires).sum(axis=0))

    def with_accuracy(self, accuracy: ndarray) -> LabelModel:
        """Return the model in which each source's mistakes are even over the wrong classes."""
        own = accuracy[self.sources, None]
        table = np.where(self._agrees, own, (1 - own) / (self.n_classes - 1))
        return replace(self, table=table, accuracy=np.tile(accuracy[:, None], self.n_classes))

    @property
    def dominant(self) -> int | None:
        """The source, if any, that gave most labels, beside others that could check it."""
        largest = int(self.sizes.argmax())
        others = np.delete(self.sizes, largest)
        checks = others[~np.delete(self._is_rule, largest)].sum()
        dominates = self.sizes[largest] > 2 * others.sum() and not self._is_rule[largest]
        return largest if dominates and checks >= _CHECKS_A_CLASS * self.n_classes else None

    def noisier(self, level: float) -> LabelModel:
        """Add `level` to the log odds that each vote is wrong. Rules stay as they are."""
        factor = np.where(self._is_rule, 1, np.exp(np.clip(level, -5, 5)))[:, None]
        total = self.accuracy + factor * (1 - self.accuracy)
        table = self.table * np.where(self._agrees, 1, factor[self.sources]) / total[self.sources]
        return replace(self, table=table, accuracy=self.accuracy / total)

    def level_gradients(self, votes: Votes) -> ndarray:
        """Return the derivative of `log_likelihood` in the level of `noisier`, but for doubt."""
        slopes = (self.accuracy[self.sources] - self._agrees) * ~self._is_rule[self.sources, None]
        return votes.matrix(len(slopes)) @ slopes.astype(np.float32)

    def consensus(self, votes: Votes, muted: int | None = None) -> tuple[Votes, ndarray]:
        """Return the votes with `codes` as this model weighs them, and each node's weight.

        The weight, at most 1, says how much the node's votes can teach the experts. The source
        `muted` teaches nothing.
        """
        if len(self.sizes) == 1:
            return votes, (votes.codes >= 0) * (1 - votes.doubt)
        worth = (np.arange(len(self.sizes)) != muted) / (1 + self.sizes / _SATURATION)
        teaching = self._agrees * worth[self.sources, None].astype(np.float32)
        codes, weights = votes.codes.copy(), np.zeros(len(votes), np.float32)
        given = np.flatnonzero(np.diff(votes.starts))
        for part in blocks(len(given), 4 * self.n_classes):
            some = votes[rows := given[part]]
            evidence = self.log_likelihood(replace(some, doubt=0 * some.doubt), verdicts=False)
            support = some.matrix(len(teaching)) @ teaching
            codes[rows] = np.where(support > 0, evidence, evidence + _RULED_OUT).argmax(axis=1)
            chosen = np.arange(len(rows)), codes[rows]
            lead = HOST.softmax(evidence)[chosen] - 1 / self.n_classes
            weights[rows] = support[chosen] * lead.clip(0.01)
        weights = np.minimum(weights / np.quantile(weights[weights > 0], _FULL_WEIGHT), 1)
        return replace(votes, codes=codes), weights * (1 - votes.doubt)

    def with_known_share(self, known: float) -> LabelModel:
        """Return the model of positives only in which this share of them is known."""
        table = np.array([[1, 1 - known], [1e-6, known]])
        return replace(self, table=table, accuracy=np.array([[1, known]]))


def read_votes(said: Annotations, n_classes: int) -> tuple[Votes, LabelModel]:
    """Return the votes, and a first label model that rests on the votes alone.

    With no labels, the likeliest classes of the user's model stand in for them, or else the
    verdicts do.
    """
    n, (nodes, sources, labels) = len(said.verified), (said.nodes, said.sources, said.codes)
    n_sources = max(len(said.source_names), 1)
    if said.positives_only:
        labels = (np.bincount(nodes, minlength=n) > 0).astype(np.int64)
        nodes, sources, n_sources = np.arange(n), np.zeros(n, np.int64), 1
    elif not len(nodes):
        codes = said.verified
        if said.probabilities is not None:
            codes = np.where(said.probabilities.any(axis=1), said.probabilities.argmax(axis=1), -1)
        nodes, n_sources = np.flatnonzero(codes >= 0), 1
        sources, labels = np.zeros_like(nodes), codes[nodes]

    pairs = sources.astype(np.int64) * n_classes + labels
    used = np.bincount(pairs, minlength=n_sources * n_classes) > 0
    ballots = (np.cumsum(used, dtype=np.int32) - 1)[pairs]
    by, named = np.divmod(np.flatnonzero(used), n_classes)
    sizes, unset = np.bincount(sources, minlength=n_sources), np.zeros((0, n_classes))
    model = LabelModel(by, named, unset, unset, sizes, said.positives_only, np.zeros(n_classes))
    model = model.with_accuracy(np.full(n_sources, _FIRST_ACCURACY))
    if said.positives_only:
        model = model.with_known_share(0.5)

    codes = np.full(n, UNLABELLED, np.int32)
    codes[nodes] = labels
    starts = np.append(0, np.cumsum(np.bincount(nodes, minlength=n)))
    doubt = (said.rejected & (codes >= 0)).astype(np.float32)
    votes = Votes(starts, ballots, codes, said.verified.astype(np.int32), doubt)
    if n_sources > 1:
        voted = np.flatnonzero(codes >= 0)
        model = model.agreed(votes[voted[:: 1 + len(voted) * n_classes // _AGREEMENT_SIZE]])
    return model.consensus(votes)[0], model


def group_rates(groups: ndarray, agreement: ndarray, n_classes: int) -> ndarray:
    """Return each group's expected share of labels that are wrong because of the group.

    `agreement` is each label's probability under experts that saw no label of its group, in the
    group `groups`. Those experts err alike on a group's nodes, so n labels count as sqrt(n).
    """
    agreement = agreement.clip(_SUREST, 1 - _SUREST)
    wrong, n_groups = (1 - agreement) / (n_classes - 1), groups.max(initial=0) + 1
    evidence = np.column_stack(
        [
            np.bincount(groups, np.log((1 - rate) * agreement + rate * wrong), n_groups)
            for rate in _GROUP_RATES
        ]
    )
    tempered = evidence / np.sqrt(np.bincount(groups, minlength=n_groups) + 1)[:, None]
    rates = HOST.softmax(tempered + np.log(_GROUP_PRIOR)) @ _GROUP_RATES
    return rates.clip(max=1 - _SUREST**2)  # A doubt of 1 would stand for a verdict.


def tally(codes: ndarray, rows: ndarray, n_codes: int) -> ndarray:
    """Return the sums (n_codes, width) of the `rows` that have each code."""
    m = len(codes)
    member = sp.csc_array((np.ones(m, rows.dtype), codes, np.arange(m + 1)), shape=(n_codes, m))
    return member @ rows


def _best_strength(
    prior: ndarray, counts: ndarray, totals: ndarray, used: ndarray, sources: ndarray
) -> float:
    """Return the strength of the Dirichlet prior that suits the `used` sources best."""
    seen = (counts > 1e-3) & used[sources, None]
    priors, strengths = _STRENGTHS[:, None] * prior[seen], _STRENGTHS[:, None]
    evidence = (gammaln(priors + counts[seen]) - gammaln(priors)).sum(axis=1)
    evidence -= (gammaln(strengths + totals[used].ravel()) - gammaln(strengths)).sum(axis=1)
    return float(_STRENGTHS[evidence.argmax()])
