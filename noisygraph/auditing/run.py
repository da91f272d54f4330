"""The audit from end to end."""

from typing import Any

import numpy as np

from noisygraph.auditing.clues import Clues
from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.labels import judge_labels
from noisygraph.auditing.report import AuditReport
from noisygraph.backends import Backend, get_backend
from noisygraph.data.problem import check_problem
from noisygraph.stacking.model import fit_linear, memory_needed

_N_FOLDS = 10


def audit(
    graph: Any,
    features: Any,
    labels: Any,
    verified: Any = None,
    random_state: Any = 0,
    backend: str | Backend = "numpy",
) -> AuditReport:
    """Say which labels and which edges are probably wrong.

    The arguments are those of `DiffusionClassifier` and its `fit`. No label or edge is evidence
    for itself, and a verified label is never flagged.

    Examples
    --------
    >>> import noisygraph as ng
    >>> data = ng.generators.block_model(1000, 4, random_state=0)
    >>> noisy = ng.noise.flip_labels(data.labels, 0.2, random_state=0)
    >>> report = audit(data.graph, data.features, noisy.labels)
    >>> round(report.noise_rate, 1), report.graph_helps
    (0.2, True)
    >>> bool(noisy.changed[report.label_table(top=50)["id"]].all())
    True
    """
    problem, device = check_problem(graph, features, labels, verified), get_backend(backend)
    device.require_memory(1.3 * memory_needed(problem), "this audit")
    rng = np.random.default_rng(random_state)
    fit = fit_linear(problem, device, rng, _N_FOLDS)
    findings = judge_labels(problem, fit, rng)
    weights, feature_map = fit.evidence.weights, fit.model.feature_map
    del fit  # The views are the largest arrays, and the edges do not need them.
    edges = EdgeModel(Clues(weights, problem.features, feature_map, findings.belief), rng)
    return AuditReport(problem, findings, edges)
