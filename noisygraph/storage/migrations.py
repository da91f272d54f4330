"""Turning what older versions saved into today's records, which then predict as those did.

Format 2 held the stages of a fit. Each becomes the steps of a predictor that do the same sums.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.storage.archive import Archive
from noisygraph.storage.format_1 import Tree, trees_of_format_2
from noisygraph.storage.schema import MODEL_PARTS, SCHEMA, attach_arrays


def model_trees(archive: Archive) -> list[Tree]:
    """Return the trees of a saved model's `MODEL_PARTS`, as today's format has them."""
    if archive.version == 1:
        trees = trees_of_format_2(archive)
    else:
        trees = [attach_arrays(archive.settings[name], archive.arrays) for name in MODEL_PARTS]
    if archive.version > 2:
        return trees
    state, nodes, encoder, accuracy = map(_without_limits, trees)
    # Fingerprints of bit patterns cannot be compared with today's, so the edges speak alone.
    marks = None if nodes["of_bits"] else nodes["fingerprints"]
    stack = state.get("model", {"start": state}).get("start")
    positives_only = stack is not None and stack["label_model"]["positives_only"]
    nodes = _record(
        "fitted nodes", nodes["named"], nodes["neighbours"], marks, positives_only, [], []
    )
    if accuracy["low"] is None:
        accuracy |= {"low": 0.0, "high": 1.0}
    if state["record"] == "stack":
        state = _Steps(state).predictor()
    elif (blend := state["model"])["record"] == "blend":
        predictor = _Steps(blend["start"]).predictor(blend)
        networks = blend["networks"]
        if networks is not None:
            networks = networks | {"labels": blend["start"]["ensemble"]["labels"]}
            del networks["scores_isolated"]
        state |= {"model": _record("blend", predictor, networks, None)}
    return [state, nodes, encoder, accuracy]


def _without_limits(tree: Any) -> Any:
    """Older models take any value as it is, however far outside the fitted range."""
    if isinstance(tree, dict):
        parts = {key: _without_limits(part) for key, part in tree.items()}
        return parts | {"limits": None} if tree["record"] == "scaling" else parts
    return [*map(_without_limits, tree)] if isinstance(tree, list) else tree


class _Steps:
    """Collects the steps of one "stack". A method that adds a step returns its name."""

    def __init__(self, stack: Tree) -> None:
        self.stack = stack
        self.votes = stack["votes"]
        self.sources = stack["label_model"]
        self.n_nodes = len(self.votes["codes"])
        self.n_classes = self.sources["table"].shape[1]
        self.classes = np.eye(self.n_classes, dtype=np.float32)
        ballots = self.votes["ballots"]
        shape = (self.n_nodes, len(self.sources["labels"]))
        self.cast = sp.csr_array(
            (np.ones(len(ballots), "f4"), ballots, self.votes["starts"]), shape
        )
        self.steps: list[Tree] = []

    def predictor(self, blend: Tree | None = None) -> Tree:
        stack = self.stack
        codes = self.votes["codes"]
        verified = self.votes["verified"]
        label = self.stored(codes, self.classes)
        logits = self.ensemble(stack["ensemble"])
        if blend is not None:
            logits = self.blend(logits, blend)
        p = self.softmax({self.product(logits, "informed"): 1.0})
        even = stack["smoothing"]
        p = self.layer({p: 1 - even}, bias=even / self.n_classes)
        belief = self.softmax({self.layer({p: 1.0}, "log"): 1.0, self.log_likelihood(): 1.0})
        if stack["given"] is not None:
            kept = self.layer({self.product(belief, label): np.ones((self.n_classes, 1), "f4")})
            change = self.layer({self.expert(stack["given"], {}): 1.0, label: -1.0})
            belief = self.layer({belief: 1.0, self.product(kept, change): 1.0})
        if (witness := stack["witness"]) is not None:
            scores = self.expert(witness["expert"], stack["ensemble"]["labels"])
            other = self.softmax({scores: 1.0, label: witness["label_weight"]})
            belief = self.where(["informed"], self.mix(belief, other, witness["share"]), belief)
        rare = self.among((codes >= 0) & stack["unjudged"][codes])
        belief = self.where([rare], self.mix(label, p, stack["unjudged_doubt"]), belief)
        if stack["verdicts"] is not None:
            belief = self.where(["informed"], self.corrected(belief, stack["verdicts"]), belief)
        others = self.product(
            self.layer({belief: 1.0}, bias=1e-9), self.stored(codes, 1 - self.classes)
        )
        belief = self.where([self.among(self.votes["doubt"] == 1)], others, belief)
        verdict = self.stored(verified, self.classes)
        self.where([verdict], verdict, belief)
        parts = stack["views"], stack["degrees"], (codes >= 0) | (verified >= 0), self.n_classes
        return _record("predictor", *parts, self.steps)

    def ensemble(self, ensemble: Tree) -> str:
        names = {x["name"]: self.expert(x, ensemble["labels"]) for x in ensemble["experts"]}
        logits = ""
        for mix in reversed(ensemble["mixes"]):
            terms = zip(names.values(), mix["coefficients"].tolist(), strict=True)
            own = self.layer({name: a for name, a in terms if a})
            needs = [names.get(need, need) for need in mix["needs"]]
            logits = self.where(needs, own, logits) if needs else own
        return logits

    def blend(self, start: str, blend: Tree) -> str:
        a, b = blend["coefficients"].tolist()
        networks = blend["networks"]
        logits = self.layer({start: a} | ({} if networks is None else {"networks": b}))
        if networks is not None and not networks["scores_isolated"]:
            logits = self.where(["edges"], logits, start)
        return self.layer({logits: 1.0}, bias=blend["offsets"])

    def expert(self, old: Tree, labels: Tree) -> str:
        if old["record"] == "linear expert":
            return self.add("linear", old["maps"], labels["folds"])
        if old["record"] == "label spreading":
            walk = (old[key] for key in ("balanced", "steps", "slack", "floor", "scale"))
            return self.add("spreading", labels, self.n_classes, old["restart"], True, *walk)
        if old["record"] == "neighbour labels":
            return self.add("neighbours", labels, old["tables"], old["slack"])
        if old["record"] == "constant expert":
            return self.add("constant", old["values"])
        places = np.full(self.n_nodes, -1, np.int32)
        places[old["rows"]] = np.arange(len(old["rows"]))
        return self.stored(places, old["values"])

    def log_likelihood(self) -> str:
        codes = self.votes["codes"]
        doubt = self.votes["doubt"][:, None]
        logs = self.cast @ np.log(self.sources["table"] + 1e-30)
        logs[codes >= 0] += self.sources["silence"]
        doubt = doubt * (doubt < 1)
        top = logs.max(axis=1, keepdims=True)
        sound = np.exp(logs - top)
        others = (1 - self.classes[codes]) / (self.n_classes - 1)
        mixed = (1 - doubt) * sound + doubt * others * sound.sum(axis=1, keepdims=True)
        return self.table(np.where(doubt > 0, np.log(mixed + 1e-30), logs - top))

    def corrected(self, belief: str, model: Tree) -> str:
        *by_fold, confusion = model["confusion"]
        confused = self.layer({belief: confusion})
        for k, table in enumerate(by_fold):
            fold = self.among(model["labels"]["folds"] == k)
            confused = self.where([fold], self.layer({belief: table}), confused)
        scores = [self.layer({x: 1.0}, "log", model["floor"]) for x in (belief, confused)]
        scores += [self.expert(x, model["labels"]) for x in model["experts"]]
        voters = model["voters"][self.sources["sources"]]
        named = self.classes[self.sources["labels"]]
        for k in range(voters.max() + 1):
            scores.append(self.table(self.cast @ (named * (voters == k)[:, None])))
        both = (dict(zip(scores, a, strict=True)) for a in model["coefficients"].tolist())
        tempered, full = map(self.softmax, both)
        return self.mix(tempered, full, model["share"])

    def add(self, kind: str, *fields: Any) -> str:
        self.steps.append(_record(kind, name := f"{kind} {len(self.steps)}", *fields))
        return name

    def layer(self, terms: dict[str, Any], link: str = "identity", bias: Any = 0.0) -> str:
        return self.add("layer", list(terms), list(terms.values()), link, bias)

    def softmax(self, terms: dict[str, Any]) -> str:
        return self.layer(terms, "softmax")

    def mix(self, first: str, second: str, share: float) -> str:
        return self.layer({first: 1 - share, second: share})

    def product(self, *inputs: str) -> str:
        return self.add("product", list(inputs))

    def where(self, needs: list[str], then: str, otherwise: str) -> str:
        return self.add("choice", needs, then, otherwise)

    def stored(self, places: ndarray, values: ndarray) -> str:
        return self.add("stored", places, values)

    def table(self, values: ndarray) -> str:
        return self.stored(np.arange(self.n_nodes), values.astype(np.float32))

    def among(self, mask: ndarray) -> str:
        return self.stored(np.where(mask, 0, -1).astype(np.int8), np.ones((1, 1), np.float32))


def _record(kind: str, *fields: Any) -> Tree:
    return {"record": kind, **dict(zip(SCHEMA[kind].split(), fields, strict=True))}
