"""Which labels and which edges are wrong."""

from typing import Any

import numpy as np

from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.labels import Lookalikes, judge_labels
from noisygraph.auditing.report import AuditReport
from noisygraph.backends import Backend, get_backend
from noisygraph.backends.progress import progress_bar
from noisygraph.data.problem import check_problem
from noisygraph.labels.stack import fit_stack, memory_needed

__all__ = ["AuditReport", "audit"]

_N_FOLDS = 10  # twice a classifier's, so that each label is judged by nine tenths of the others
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
    progress: bool | None = None,
    client: Any = None,
) -> AuditReport:
    """Say which labels and which edges are probably wrong.

    The arguments are those of `DiffusionClassifier` and its `fit`. No label or edge is evidence
    for itself, and a verified label is never flagged. `progress` shows a bar on standard error
    once the audit has run for two seconds; None does so on a terminal and in a notebook.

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
    problem = check_problem(graph, features, labels, verified, groups, probabilities, rejected)
    device, rng = get_backend(backend, client), np.random.default_rng(random_state)
    device.require_memory(1.3 * memory_needed(problem), "this audit")
    with progress_bar("Audit", " stages", progress, _STAGES) as bar:
        fit = fit_stack(problem, device, rng, _N_FOLDS, Lookalikes(rng), bar.update)
        findings = judge_labels(fit)
        bar.update()
        weights, views = fit.weights, fit.model.views
        del fit  # The views are the largest arrays, and the edges do not need them.
        edges = EdgeModel.fit(
            weights, problem.features, views.feature_map, findings.belief, device, rng
        )
        return AuditReport(
            problem, findings, edges, views.relations.table(), int(rng.integers(2**32))
        )
