"""Which labels and which edges are wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.labels import judge_labels
from noisygraph.auditing.pairs import Nodes
from noisygraph.auditing.report import AuditReport
from noisygraph.backends import Backend, get_backend
from noisygraph.backends.progress import progress_bar
from noisygraph.data.problem import check_problem
from noisygraph.labels.fitting import fit_labels, memory_needed

__all__ = ["AuditReport", "audit"]

_STAGES = 5  # that the progress bar counts


def audit(
    graph: Any,
    features: Any,
    labels: Any,
    verified: Any = None,
    random_state: Any = 0,
    backend: str | Backend = "numpy",
    *,
    groups: Any = None,
    probabilities: Any = None,
    rejected: Any = None,
    made_by: str | Mapping[Any, str] | None = None,
    sampled: bool = False,
    progress: bool | None = None,
    client: Any = None,
) -> AuditReport:
    """Say which labels and which edges are probably wrong.

    The arguments are those of `DiffusionClassifier` and its `fit`, and so is the fit. A verified
    label is never flagged. `progress` shows a bar on standard error once the audit has run for two
    seconds; None does so on a terminal and in a notebook.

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
    annotations = labels, verified, groups, probabilities, rejected, made_by, sampled
    problem = check_problem(graph, features, *annotations)
    device, rng = get_backend(backend, client), np.random.default_rng(random_state)
    device.require_memory(1.3 * memory_needed(problem), "this audit")
    with progress_bar("Audit", " stages", progress, _STAGES) as bar:
        fit = fit_labels(problem, device, rng, bar.update)
        corrector = fit.corrector()
        findings = judge_labels(fit, corrector.context.known["belief"])
        bar.update()
        weights, views = fit.context.views.weights, corrector.predictor.views
        del fit  # The views are the largest arrays, and the edges do not need them.
        predictor = corrector.after(problem.annotations)
        belief = predictor.scores(predictor.steps[-1].name, corrector.context)
        edges = EdgeModel(Nodes(weights, problem.features, views.feature_map, belief), rng, device)
        del belief
        settings = {"backend": backend, "random_state": random_state}
        return AuditReport(problem, corrector, predictor, findings, edges, settings)
