"""Judging each label by everything but itself."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks
from noisygraph.data.features import has_features
from noisygraph.data.neighbours import nearest_rows
from noisygraph.labels.experts import Context, Mix, Stored
from noisygraph.labels.label_model import Votes
from noisygraph.labels.stack import StackFit
from noisygraph.labels.training import weigh

_WITHOUT_GRAPH = {"own": 1.0, "own lookalikes": 0.0, "your model": 0.0, "class sizes": 0.0}
_N_LOOKALIKES = 20
_SEARCH_EFFORT = 300_000  # rows in all the trees of the search, which keeps it to about a second
_PROFILE_SIZE = 2**26  # numbers in the rows compared; past that, only leading directions are


class Lookalikes:
    """Makes the audit's further experts: the labels of the labelled nodes that look most alike.

    They see what a linear model cannot, at a cost that only a ranking of the labels repays.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def __call__(self, context: Context) -> list[Stored]:
        views, rows = context.views, np.flatnonzero(context.labels.codes >= 0)
        most = max(_PROFILE_SIZE // (2 * len(rows)), 8)
        own, two_hops = (np.arange(views.width)[views.columns[k]][:most] for k in (0, 2))
        experts = []
        for name, columns in ("own", own), ("smoothed", np.append(own, two_hops)):
            picker = np.eye(views.width, dtype=np.float32)[:, columns]
            profiles = HOST.unit_rows(views.times(rows, picker, context.backend))
            experts.append(Stored(f"{name} lookalikes", rows, self._votes(profiles, rows, context)))
        return experts

    def _votes(self, profiles: ndarray, rows: ndarray, context: Context) -> ndarray:
        """Return the log of each class's count, in which the k-th nearest counts 2 / sqrt(k)."""
        table, dots = nearest_rows(
            profiles, _N_LOOKALIKES, self.rng, _SEARCH_EFFORT, context.backend
        )
        labels, counts = context.labels, np.full((len(rows), context.n_classes), 0.5, np.float32)
        for k in range(_N_LOOKALIKES):
            others = rows[table[:, k]]
            weights = labels.weights[others] * np.isfinite(dots[:, k])
            if labels.units is not None:
                weights *= labels.units[others] != labels.units[rows]
            counts[np.arange(len(rows)), labels.codes[others]] += weights * 2 / (k + 1) ** 0.5
        return np.log(counts, out=counts)


@dataclass(frozen=True)
class Favourite:
    """For each node, the class that some evidence favours, or -1, and that class's share of it."""

    codes: ndarray
    share: ndarray

    @classmethod
    def empty(cls, n: int) -> "Favourite":
        return cls(np.full(n, -1, np.int32), np.full(n, np.nan))

    def fill(self, rows: ndarray, evidence: ndarray) -> None:
        total = evidence.sum(axis=1)
        rows, evidence, total = rows[total > 0], evidence[total > 0], total[total > 0]
        self.codes[rows], self.share[rows] = evidence.argmax(axis=1), evidence.max(axis=1) / total


@dataclass(frozen=True)
class LabelFindings:
    """`belief` has each node's class probabilities.

    `suspicion` is the chance that a node's label is wrong, as it would be without the node's own
    verdict. `hidden` is the part of it that only the graph's testimony supports. `agreement` holds
    the share of the labels that are predicted with and without the graph.
    """

    belief: ndarray
    votes: Votes
    suspicion: ndarray
    witness_share: float
    unjudged: ndarray
    features: Favourite
    neighbours: Favourite
    agreement: tuple[float, float]
    graph_helps: bool
    overlapping: bool


def judge_labels(fit: StackFit) -> LabelFindings:
    """Gather what the fit says of each label, and what the features or neighbours alone say."""
    assert fit.judging is not None
    judging, context, votes = fit.judging, fit.context, fit.votes
    belief, n = fit.beliefs(), len(votes)
    suspicion = 1 - belief[np.arange(n), votes.codes]
    reviewed = np.flatnonzero(votes.reviewed & (votes.codes >= 0))
    suspicion[reviewed] = (
        1 - fit.beliefs_of(reviewed)[np.arange(len(reviewed)), votes.codes[reviewed]]
    )

    names = [expert.name for expert in judging.ensemble.experts]
    prior = {"class sizes": 1.0} if fit.features is None else _WITHOUT_GRAPH
    prior = {name: a for name, a in prior.items() if name in names}
    full = judging.calibration
    alone = weigh(names, prior, judging.scores, judging.sample, full.label_model, False)
    without_graph = replace(judging.ensemble, mixes=[Mix([], alone.coefficients)])

    features, neighbours = Favourite.empty(n), Favourite.empty(n)
    rows = np.flatnonzero(votes.best_codes >= 0)
    described = rows[:0] if fit.features is None else rows[has_features(fit.features)[rows]]
    for part in blocks(len(described), 4 * context.n_classes):
        features.fill(described[part], HOST.softmax(without_graph.logits(context, described[part])))
    for part in blocks(len(rows), 4 * context.n_classes):
        neighbours.fill(rows[part], context.neighbour_counts(rows[part]).toarray())

    # The log likelihood sees a gain on a rare class, which accuracy does not. Each further
    # coefficient gains half a unit by chance.
    gain, codes = full.log_likelihoods - alone.log_likelihoods, judging.sample.votes.best_codes
    margin = 2 * np.sqrt(gain @ gain) + (len(names) - len(prior)) / 2
    with_it, without = (
        np.sum(p.argmax(axis=1) == codes) / max(len(codes), 1) for p in (full.p, alone.p)
    )
    chance = 1 / context.n_classes
    return LabelFindings(
        belief,
        votes,
        suspicion.clip(0, 1),
        0.0 if fit.model.witness is None else fit.model.witness.share,
        fit.model.unjudged,
        features,
        neighbours,
        (float(with_it), float(without)),
        graph_helps=bool(fit.weights.nnz and gain.sum() > margin),
        overlapping=bool(
            not len(codes)
            or full.p.max(axis=1).mean() < _LEAST_CONFIDENCE
            or (with_it - chance) / (1 - chance) < _LEAST_SKILL
        ),
    )


# Under either, hard nodes and wrong labels look alike. Skill runs from 0, by chance, to 1.
_LEAST_CONFIDENCE, _LEAST_SKILL = 0.8, 0.25
