"""Learning from verdicts, which define the truth, by the model in `regression`.

Its scores s are the log of the labels' belief, two maps that imitate the labels, and the largest
sources' votes. Its features F join the leading directions of a node's PageRank and own views, its
label, the smooth map's probabilities and a constant. So it can also learn a source's confusion and
the shares of the classes.

The fit is conditional on all that a reviewer can see, so it holds for any rows that were chosen
blind to their answers; see `choice`. A search for classes or for wrong labels moves only the odds
of those (Prentice and Pyke 1979), so under that hypothesis the rows get offsets that no other node
has. Where no verdict speaks, pseudo-verdicts uphold the belief.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.memory import private_rng, sample_rows
from noisygraph.data.labels import UNLABELLED, Annotations, indicators
from noisygraph.labels.choice import (
    Covariates,
    blind_chance,
    drawn_rows,
    named_classes,
    shift_evidence,
)
from noisygraph.labels.estimates import SpotChecks
from noisygraph.labels.experts import Context, Linear, Stored
from noisygraph.labels.folds import copy_weights
from noisygraph.labels.machines import Surrogates
from noisygraph.labels.predictor import RULED_OUT, Layer, Predictor, Product
from noisygraph.labels.regression import regress
from noisygraph.labels.training import sample_size
from noisygraph.labels.views import OWN, PAGERANK, Views

# For the belief and the two maps: each coefficient's deviation, and a joint one. That is the way
# from trusting the labels to taking them for a model's.
_SPREADS, _TOWARDS_MODEL = (0.25, 0.5, 0.4), (-0.8, 1.3, 0.5)
_VOTE_SPREAD, _MOST_SOURCES = 1.0, 8
_SMOOTH_DIRECTIONS, _OWN_DIRECTIONS, _OWN_LENGTH = 24, 16, 0.5  # The views have the length 1.
_FEATURES = {"directions": 1.5, "label": 0.3, "smooth classes": 0.5}  # with their lengths in F
_CONSTANT = 0.5
# The deviation of each part's slopes, at each scale. The last swaps labels wholesale.
_SCALES = [[0.4] * 4, [1.5] * 4, [4.0] * 4, [0.3, 10, 0.3, 0.3]]
_FLOOR = 0.007  # of the belief goes to every node, since the labels may all err in the same way
_PRIOR_VERDICTS = 10.0  # verdicts that weigh as much as what was believed before them
_BELIEF_POWER = 0.3  # the power of the belief beside the smooth map, for labels that a model made
_UNNAMED_MODEL = 0.03  # the chance that a model made the labels, though the user did not say so
# Pseudo-verdicts: on this many nodes, with this weight in all, and more for each verdict on a
# row that was listed or searched for, since such rows are like no others.
_N_PSEUDO_VERDICTS, _PSEUDO_WEIGHT, _WEIGHT_IF_LISTED, _WEIGHT_IF_SEARCHED = 32, 0.3, 0.25, 0.1
_SEARCH_SPREAD = 30.0  # of a search's offsets
_TYPICAL_ROWS = 4096  # that chosen rows are compared with
_MOST_VERDICTS = 20_000
_NEGLIGIBLE = 1e-4  # the chance of a hypothesis that is not worth a fit
_NEARLY_ALL = 0.98  # of the spot checks; a chosen row may follow them in the order by chance
_MOST_FOLDS, _FOLD_WORK = 10, 5000  # Many verdicts get fewer folds: this number over theirs, or 3.


class Review(NamedTuple):
    """The reviewed `rows`, the classes that each is `allowed`, and three masks of them.

    A row is `random` if it is a spot check or was sampled, and else `listed` if it is among as
    many of the worst suspects as there are such rows. One that `teaches` is news to the fit.
    """

    rows: ndarray
    allowed: ndarray
    random: ndarray
    listed: ndarray
    teaches: ndarray

    def select(self, which: ndarray) -> Review:
        return Review(*(part[which] for part in self))


@dataclass(frozen=True)
class Corrector:
    """All that verdicts need of a fit, so that none of it depends on the graph.

    `context` knows every step of `predictor` that is read here. `codes` has each node's label,
    `sources` names the steps with single sources' votes, and `learnt` marks the verdicts that
    the experts were trained on. A class of the fit is the class `moved[c]` now.
    """

    predictor: Predictor
    context: Context
    codes: ndarray
    sources: list[str]
    learnt: ndarray
    order: ndarray
    units: ndarray | None
    moved: ndarray
    n_classes: int

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        surrogates: Surrogates,
        annotations: Annotations,
        codes: ndarray,
        learnt: ndarray,
        order: ndarray,
    ) -> Corrector:
        """`order` has all the rows, spot checks first."""
        context, n_classes = surrogates.context, predictor.n_classes
        classes = np.eye(n_classes, dtype=np.float32)
        maps = surrogates.smooth, surrogates.full, _directions(context.views)
        votes, sizes = [], np.bincount(annotations.sources)
        for source in np.argsort(-sizes, kind="stable")[: _MOST_SOURCES * (len(sizes) > 1)]:
            places = np.full(len(codes), UNLABELLED, np.int32)
            given = annotations.sources == source
            places[annotations.nodes[given]] = annotations.codes[given]
            votes.append(Stored(f"source {source}", places, classes))
        smooth = Layer("smooth classes", [surrogates.smooth.name], [2.0], "softmax")
        predictor = predictor.then(*maps, *votes, smooth, Stored("label", codes, classes))
        known = {x: predictor.scores(x, context) for x in ("belief", *(x.name for x in maps))}
        known["informed"] = context.known["informed"]
        names, moved = [step.name for step in votes], np.arange(n_classes)
        context, units = Context(None, known=known), surrogates.labels.units
        return cls(predictor, context, codes, names, learnt, order, units, moved, n_classes)

    def widened(self, places: ndarray, n_classes: int) -> Corrector:
        """Return this for more classes, among which the present ones have these places."""
        codes = np.append(places, UNLABELLED)[self.codes]
        return replace(self, codes=codes, moved=places[self.moved], n_classes=n_classes)

    def review(self, annotations: Annotations) -> Review:
        """Return the verdicts and rejections, as evidence about classes."""
        rejected, wrong = annotations.rejected.T
        wrong = np.where(wrong == UNLABELLED, self.codes[rejected], wrong)
        rows = np.union1d(np.flatnonzero(annotations.verified >= 0), rejected[wrong >= 0])
        verified = annotations.verified[rows, None]
        allowed = (verified == np.arange(self.n_classes)) | (verified == UNLABELLED)
        allowed[np.searchsorted(rows, rejected[wrong >= 0]), wrong[wrong >= 0]] = False
        if not allowed.any(axis=1).all():
            raise ValueError("every class of a node is rejected; give its true class in verified")
        random = self.drawn(annotations)
        chosen = annotations.reviewed & ~random
        worst = self._suspects[~random[self._suspects]][: np.count_nonzero(chosen)]
        teaches = ~(annotations.vouched | self.learnt)
        return Review(rows, allowed, random[rows], np.isin(rows, worst), teaches[rows])

    def labelled(self, annotations: Annotations) -> ndarray:
        """Mark the nodes with a label, which is not one that a verdict stands in for."""
        return (self.codes >= 0) & (len(annotations.nodes) > 0 or annotations.by_machines)

    def drawn(self, annotations: Annotations) -> ndarray:
        """Mark the spot checks, among the labelled nodes and the rest; and the user's sample."""
        drawn = annotations.sampled.copy()
        labelled = self.labelled(annotations)[self.order]
        for order in self.order[labelled], self.order[~labelled]:
            drawn[drawn_rows(order, annotations.reviewed)] = True
        return drawn

    def after(self, annotations: Annotations) -> Predictor:
        """Return the predictor that ends in the probabilities after the verdicts."""
        if not annotations.reviewed.any():
            return self.predictor.up_to("belief")
        review = self.review(annotations)
        logits = np.where(review.allowed, np.float32(0), np.float32(RULED_OUT))
        verdicts = Stored.of("verdicts", len(self.codes), review.rows, logits)
        last = Layer("posterior", ["informed correction", "verdicts"], [1.0, 1.0], "softmax")
        return self._corrected(review).then(verdicts, last)

    def spot_checks(self, annotations: Annotations, p: ndarray) -> SpotChecks:
        """Return what measures the probabilities `p`, which are those after the verdicts."""
        review, drawn = self.review(annotations), self.drawn(annotations)
        held_out, m = p[review.rows], len(review.rows)
        folds = np.arange(m) % np.clip(_FOLD_WORK // max(m, 1), 3, _MOST_FOLDS)
        for k in np.unique(folds) if drawn.any() else ():
            predictor = self._corrected(review.select(folds != k))
            rows = review.rows[folds == k]
            logits = predictor.scores("informed correction", self.context, rows)
            held_out[folds == k] = HOST.softmax(logits)
        strata = self._strata(annotations, drawn)
        return SpotChecks(p, review.rows, review.allowed, held_out, drawn, strata)

    def _strata(self, annotations: Annotations, drawn: ndarray) -> list[ndarray]:
        """Return all the nodes if they were sampled alike, and else the labelled and the rest."""
        labelled = self.labelled(annotations)
        alike = np.zeros(len(drawn), bool)
        alike[self.order] = np.logical_and.accumulate(drawn[self.order])
        if len(np.unique(labelled[annotations.sampled])) == 2:
            alike |= annotations.sampled
        if alike.sum() >= _NEARLY_ALL * drawn.sum():
            return [np.ones(len(drawn), bool)]
        return [nodes for nodes in (labelled, ~labelled) if nodes.any()]

    def if_model_made(self, n_verdicts: int) -> tuple[ndarray, float]:
        """Return the belief if a model made the labels, and how far verdicts leave that open."""
        return self._smooth_belief(slice(None)), _PRIOR_VERDICTS / (_PRIOR_VERDICTS + n_verdicts)

    def suspicion(self, error: ndarray, n_verdicts: int) -> ndarray:
        """Return the chance that each label is wrong, allowing for a model that was not named.

        That ranks labels which all look right. It is too small to overrule any.
        """
        smooth, share = self.if_model_made(n_verdicts)
        if_model = 1 - smooth[np.arange(len(error)), self.codes]
        return error + _UNNAMED_MODEL * share * (if_model - error)

    def label_doubt(self) -> ndarray:
        """Return the chance that each node's label is wrong, before any verdict."""
        belief = self._widen(self.context.known["belief"])
        return 1.0 - belief[np.arange(len(belief)), self.codes]

    @cached_property
    def _suspects(self) -> ndarray:
        """The labelled rows, worst first, as a report without verdicts ranks them."""
        error = self.suspicion(self.label_doubt(), 0)
        rows = np.flatnonzero(self.codes >= 0)
        return rows[np.argsort(-error[rows], kind="stable")]

    def features(self, rows: ndarray) -> ndarray:
        """Return F."""
        parts = [
            x * self.predictor.scores(name, self.context, rows) for name, x in _FEATURES.items()
        ]
        return np.hstack([*parts, np.full((len(rows), 1), _CONSTANT)])

    def _corrected(self, review: Review) -> Predictor:
        """Return the predictor that ends in the logits, for nodes without a verdict."""
        limit = sample_size(_MOST_VERDICTS, 4 * self.n_classes)
        review = review.select(np.flatnonzero(review.teaches))
        review = review.select(sample_rows(len(review.rows), limit, private_rng()))
        rows, allowed, random, listed, _ = review
        belief = self._widen(self.context.known["belief"][rows])
        chosen = self._covariates(rows[~random & (self.codes[rows] >= 0)])
        shift = shift_evidence(chosen, self._typical_covariates)
        blind = blind_chance(allowed, self.codes[rows], belief, random, listed, shift)

        counts = np.where(random, 1, blind) @ named_classes(allowed)
        counts += _PRIOR_VERDICTS * self._widen(self._shares)
        least = (_FLOOR * counts / counts.sum() + 1e-9).astype(np.float32)
        floor = Layer("log belief", ["belief"], [self._map], "log", least)
        start = replace(self.predictor.then(floor), n_classes=self.n_classes)

        names = ["smooth map", "full map", *self.sources]
        a = np.eye(1 + len(names))[0]
        slopes = np.zeros((sum(self._widths), self.n_classes), "f4")
        for chance, searched in (blind, np.zeros_like(random)), (1 - blind, ~random):
            if chance > _NEGLIGIBLE and len(rows):
                change, learnt = self._learn(start, names, review, searched)
                a += chance * change
                slopes += chance * learnt
        *maps, constant = np.split(slopes, np.cumsum(self._widths[:-1]))
        weights = [a.item(0), *(x * self._map for x in a[1:].tolist())]
        weights += [length * x for length, x in zip(_FEATURES.values(), maps, strict=True)]
        inputs, bias = [floor.name, *names, *_FEATURES], _CONSTANT * constant[0]
        correction = Layer("correction", inputs, weights, bias=bias)
        return start.then(correction, Product("informed correction", ["correction", "informed"]))

    def _learn(
        self, start: Predictor, names: list[str], review: Review, searched: ndarray
    ) -> tuple[ndarray, ndarray]:
        """Return how the verdicts change the coefficients of the scores, and the slopes of F."""
        others, classes = self._pseudo_verdicts
        pseudo_weight = _PSEUDO_WEIGHT + _WEIGHT_IF_LISTED * review.listed.sum()
        pseudo_weight += _WEIGHT_IF_SEARCHED * searched.sum()
        once = copy_weights(self.units, review.rows)
        weights = np.append(once, np.full(len(others), pseudo_weight / len(others)))
        rows, allowed = np.append(review.rows, others), np.vstack([review.allowed, classes])
        scores = [start.scores("log belief", self.context, rows)]
        scores += [self._widen(start.scores(name, self.context, rows)) for name in names]
        # The last score and the last feature carry a search's offsets.
        marker = np.append(searched, np.zeros(len(others)))[:, None]
        scores.append(marker * indicators(self.codes[rows], self.n_classes))
        features = np.hstack([self.features(rows), marker])
        spreads = np.r_[_SPREADS, [_VOTE_SPREAD] * len(self.sources), _SEARCH_SPREAD]
        joint = np.append(_TOWARDS_MODEL, [0] * (len(self.sources) + 1))
        # A search cannot show how often the labels are right, nor so whether a model made them.
        covariance = np.diag(spreads**2) + np.outer(joint, joint) * (not searched.any())
        scales = np.repeat([[*k, _SEARCH_SPREAD] for k in _SCALES], [*self._widths, 1], axis=1)
        change, slopes = regress(np.stack(scores), features, allowed, weights, covariance, scales)
        return change[:-1], slopes[:-1]

    def _covariates(self, rows: ndarray) -> Covariates:
        belief = self._widen(self.context.known["belief"][rows])
        smooth = self._smooth_belief(rows)
        at = np.arange(len(rows)), self.codes[rows]
        return Covariates(1 - np.column_stack([belief[at], smooth[at]]), smooth)

    @cached_property
    def _typical_covariates(self) -> Covariates:
        rows = np.flatnonzero(self.codes >= 0)
        return self._covariates(rows[sample_rows(len(rows), _TYPICAL_ROWS, private_rng())])

    def _smooth_belief(self, rows: ndarray | slice) -> ndarray:
        belief, smooth = (self.context.known[name][rows] for name in ("belief", "smooth map"))
        logits = _BELIEF_POWER * np.log(belief + np.float32(_FLOOR)) + smooth
        return self._widen(HOST.softmax(logits))

    @cached_property
    def _pseudo_verdicts(self) -> tuple[ndarray, ndarray]:
        """Rows, and a mask of a class for each, at even steps through the mass of the belief.

        So each class and each degree of confidence gets its share, which a random draw would miss.
        """
        pool = sample_rows(len(self.codes), 8 * _N_PSEUDO_VERDICTS, private_rng())
        belief = self._widen(self.context.known["belief"][pool]).T
        order = np.argsort(belief, axis=1, kind="stable")
        mass = np.take_along_axis(belief, order, 1).cumsum(dtype=float)
        steps = (np.arange(_N_PSEUDO_VERDICTS) + 0.5) * mass[-1] / _N_PSEUDO_VERDICTS
        classes, ranks = np.divmod(mass.searchsorted(steps), len(pool))
        return pool[order[classes, ranks]], indicators(classes, self.n_classes) > 0

    def _widen(self, scores: ndarray) -> ndarray:
        return scores @ self._map if np.ndim(self._map) else scores

    @property
    def _widths(self) -> list[int]:
        """Of the parts of F."""
        return [self.context.known["directions"].shape[1], len(self.moved), len(self.moved), 1]

    @cached_property
    def _map(self) -> ndarray | float:
        """What takes scores of the fit's classes to the present ones."""
        return 1.0 if len(self.moved) == self.n_classes else indicators(self.moved, self.n_classes)

    @cached_property
    def _shares(self) -> ndarray:
        belief = self.context.known["belief"]
        return HOST.column_sums(belief) / len(belief)


def _directions(views: Views) -> Linear:
    """Return the map that picks the leading columns of the PageRank view and of the own view."""
    columns = np.eye(views.width + 1, dtype=np.float32)
    smooth = columns[:, views.columns[PAGERANK]][:, :_SMOOTH_DIRECTIONS]
    own = columns[:, views.columns[OWN]][:, :_OWN_DIRECTIONS]
    return Linear("directions", np.hstack([smooth, _OWN_LENGTH * own])[None])
