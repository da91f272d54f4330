"""The diffusions and the sweep on plain arrays: on graphs with separate parts and wild weights."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from noisygraph import flow
from noisygraph.flow import diffusion as kernels
from noisygraph.flow import region
from tests.cluster.toys import cases, cliques, conductance, laplacian, planted

many = settings(max_examples=150)


@pytest.fixture(autouse=True, scope="module")
def compiled():
    """Tiny problems would otherwise run uncompiled at first."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(region, "_MOST_SECONDS", 0)
        yield


def started(case):
    return flow.Diffusion(case.adjacency, case.labels, case.epsilon, sink=case.sinks)


def pour(diffusion, source):
    return diffusion.pour(np.flatnonzero(source), source[source > 0])


def spread(result, name, case):
    return np.bincount(result.rows, getattr(result, name), len(case.sinks))


def overflow(case):
    """Return the largest share by which a part's mass exceeds its sinks."""
    mass, room = np.bincount(case.parts, case.source), np.bincount(case.parts, case.sinks)
    return ((mass - room)[mass > 0] / mass[mass > 0]).max()


def assert_optimal(solution, case):
    x, held = spread(solution, "potentials", case), spread(solution, "held", case)
    # Rounding in a potential moves this much mass.
    blur = 1e-13 * (case.weights.sum(axis=1) * x).max() * len(x)
    assert_allclose(
        np.bincount(case.parts, held), np.bincount(case.parts, case.source), 1e-9, blur + 1e-8
    )
    assert_allclose(held, case.source - laplacian(case.weights) @ x, 1e-9, blur + 1e-8)
    assert (held <= case.sinks + blur + 1e-8).all()
    assert_allclose(held[x > 0], case.sinks[x > 0], 0, blur + 1e-8)
    assert (np.diff(solution.potentials) <= 0).all()
    assert (x >= 0).all()


@many
@given(cases(wild=True))
def test_each_part_keeps_its_mass_or_else_cannot_hold_it(case):
    assume(abs(overflow(case)) > 1e-6)
    diffusion = pour(started(case), case.source)
    if overflow(case) < 0:
        assert_optimal(diffusion.solve(1e-9), case)
    else:
        for _ in range(2):
            with pytest.raises(flow.SaturationError):
                diffusion.solve(1e-9)


@given(cases(wild=True), st.floats(0.1, 3))
def test_an_exploring_diffusion_holds_counts_of_edges_and_takes_any_mass(case, share):
    counts = (case.adjacency > 0).sum(axis=1)
    diffusion = flow.Diffusion(case.adjacency)
    diffusion.explore()
    solution = diffusion.pour(0, share * counts.sum()).solve(1e-9)
    if share * counts.sum() < counts[replace(case, epsilon=1).parts == 0].sum():
        assert_allclose(solution.held[solution.potentials > 0], counts[solution.support], atol=1e-3)
    assert np.isfinite(solution.potentials).all()


@many
@given(cases(wild=True), st.floats(0.1, 0.9), st.booleans())
def test_a_solve_goes_on_with_more_mass_at_old_and_new_nodes(case, share, loose):
    assume(overflow(case) < -1e-6)
    first = share * case.source * (np.arange(len(case.sinks)) == case.source.argmax())
    diffusion = pour(started(case), first)
    before = diffusion.solve(0.3 if loose else 1e-9)
    assert_optimal(pour(diffusion, case.source - first).solve(1e-9), case)
    if not loose:  # The later solve has not changed this result.
        assert_optimal(before, replace(case, source=first))


@many
@given(cases(wild=True), st.floats(0.05, 1))
def test_pagerank_and_its_residual_add_up_to_the_exact_vector(case, teleport):
    degree, n = case.weights.sum(axis=1), len(case.sinks)
    walk = case.weights / np.where(degree > 0, degree, 1) + np.diag(degree == 0)
    system = (np.eye(n) - (1 - teleport) * walk) / teleport
    ranker = flow.PageRank(case.adjacency, case.labels, case.epsilon, teleport=teleport)
    for poured, tol in (1, 1e-2), (2, 1e-5):
        ranking, mass = pour(ranker, case.source).solve(tol), poured * case.source.sum()
        p, residual = spread(ranking, "values", case), spread(ranking, "residuals", case)
        assert p.sum() + residual.sum() == pytest.approx(mass)
        assert_allclose(system @ p + residual, poured * case.source, atol=1e-9 * mass)
        assert (residual <= tol * case.adjacency.sum(axis=1) * (1 + 1e-12)).all()
        support = ranking.support[degree[ranking.support] > 0]
        assert (np.diff(p[support] / degree[support]) <= 1e-9 * (p / degree.clip(1e-9)).max()).all()


@given(cases(wild=True), st.randoms())
def test_a_sweep_measures_every_prefix(case, random):
    rows = random.sample(range(len(case.sinks)), random.randint(1, len(case.sinks)))
    sweep = flow.sweep_cut(case.adjacency, rows)
    counted = [conductance(case.adjacency, rows[:k]) for k in sweep.sizes]
    assert_allclose(sweep.conductances, counted, atol=1e-6)
    assert_allclose(sweep.volumes, case.adjacency.sum(axis=1)[rows].cumsum())
    assert conductance(case.adjacency, sweep.members) == pytest.approx(min(counted), abs=1e-6)
    assert sweep.conductance == pytest.approx(min(counted), abs=1e-6)


@given(cases(wild=True))
def test_uncompiled_kernels_agree_to_the_last_bit(case):
    assume(overflow(case) < -1e-6)
    for make, kernel in (
        (started, kernels._diffuse),
        (lambda c: flow.PageRank(c.adjacency), kernels._push),
    ):
        plain, fast = (pour(make(case), case.source) for _ in range(2))
        for solver in plain, fast:
            solver.set_tolerance(0.01)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(region, "_MOST_SECONDS", np.inf)
            patch.setattr(region.Region, "_seconds_interpreted", 0)
            assert plain._interpret(kernel.py_func)
        fast.run(kernel)
        assert_array_equal(plain.nodes["held"], fast.nodes["held"])
        assert_array_equal(*(solver.memory.potentials[: solver.size] for solver in (plain, fast)))


def test_a_tiny_diffusion_compiles_nothing_and_a_growing_one_no_search():
    script = """
import gc, numba, noisygraph as ng
def compiled():
    kernels = (k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher)
    return {k.py_func.__module__ for k in kernels if k.signatures}
path = ng.Graph.from_edges(range(99_999), range(1, 100_000))
assert ng.flow_diffusion(path, {0: 3.5}).potentials.round(6).tolist() == [3, 0.5]
assert not compiled()
assert len(ng.flow_diffusion(path, {0: 2000}).nodes) == 1000
assert not any("cluster" in name for name in compiled())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_form_of_graph_and_scores_gives_one_answer():
    data = planted()
    matrix, flags = data.graph.adjacency, data.classes == 0
    expected = flow.Diffusion(data.graph, flags).pour(data.seed, 900).solve()
    looped = (matrix + sp.eye_array(3000)).astype(np.float32).tocoo()
    for graph, scores, target in [
        (matrix, flags.take, None),
        (flow.prepare(looped), flags.astype(np.float32), None),
        (sp.csr_matrix(matrix, dtype=bool), data.classes, 0),
    ]:
        solution = flow.Diffusion(graph, scores, target=target).pour(data.seed, 900).solve()
        assert_array_equal(solution.rows, expected.rows)
        assert_array_equal(solution.held, expected.held)


def test_known_rows_overrule_their_scores_and_a_similarity_scales_the_edges():
    flags, factor = np.arange(10) < 5, 1 + np.add.outer(np.arange(10), np.arange(10))
    known = flow.Diffusion(
        cliques(2), flags, inside=[7], outside=[1], similarity=lambda i, j: factor[i, j]
    )
    flags = flags ^ np.isin(np.arange(10), [1, 7])
    plain = flow.Diffusion(cliques(2) * factor, flags, sink=cliques(2).sum(axis=1))
    first, second = (one.pour([0, 0], 15).solve(1e-10) for one in (known, plain))
    assert_allclose(first.potentials, second.potentials)
    assert first.held.sum() == pytest.approx(30)


def test_more_sources_than_a_fresh_region_has_room_for():
    n = 40_000
    ring = sp.eye_array(n, k=1) + sp.eye_array(n, k=-1)
    solution = (
        flow.Diffusion(ring).pour(np.arange(1, n - 1, 2), 3).pour(range(0, n, 2), 0.5).solve()
    )
    assert solution.held.sum() == pytest.approx(3 * (n // 2 - 1) + n / 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flow.prepare(np.ones((2, 3))), "must be a square matrix"),
        (lambda: flow.prepare(np.triu(cliques(1))), "must be symmetric"),
        (lambda: flow.prepare(np.tril(cliques(1))), "must be symmetric"),
        (lambda: flow.prepare(-cliques(1)), "not negative"),
        (lambda: flow.prepare(cliques(1) * np.nan), "must be finite"),
        (lambda: flow.Diffusion(cliques(1)).pour(5, 1), "rows are 0 to 4"),
        (lambda: flow.Diffusion(cliques(1)).pour(-1, 1), "rows has -1"),
        (lambda: flow.Diffusion(cliques(1)).pour([True, False], 1), "must be row numbers"),
        (lambda: flow.Diffusion(cliques(1)).pour(0, -1), "each mass must be"),
        (lambda: flow.Diffusion(cliques(1)).pour([0, 1, 2], [1, 2]), "one for each of the 3"),
        (lambda: flow.Diffusion(cliques(1)).solve(0), "tol must be above 0"),
        (lambda: flow.Diffusion(cliques(1), np.ones(4)), "each of the 5 nodes"),
        (lambda: flow.Diffusion(cliques(1), np.arange(5)).pour(0, 9).solve(), "row 2 is not"),
        (lambda: flow.Diffusion(cliques(1), lambda rows: rows).pour(0, 9).solve(), "row 2 is not"),
        (lambda: flow.Diffusion(cliques(1), lambda _: [1]).pour(0, 9).solve(), "asked for 5"),
        (lambda: flow.Diffusion(cliques(1), lambda rows: rows, target=1), "target needs an array"),
        (lambda: flow.Diffusion(cliques(1), inside=[1], outside=[1]), "both inside and outside"),
        (lambda: flow.PageRank(cliques(1), teleport=0), "teleport must be above 0"),
        (lambda: flow.sweep_cut(cliques(1), [1, 1]), "none twice"),
        (lambda: copy.copy(flow.Diffusion(cliques(1))), "cannot be copied"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
