"""Graphs with known groups, and queries on them: what the network of membership learns from.

A *world* is a graph with its groups. Each generator draws its own sizes and densities over a wide
range, and each query draws its own kind of labels, so that no one setting can be recognised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.special import expit

import noisygraph as ng
from bench.cluster_cases import communities, largest_component


@dataclass(frozen=True)
class World:
    """`groups` can be told by their edges alone, and `classes` only with labels.

    A node in none of them is on its own, or with its `household`. Only the nodes under `n_labelled`
    have labels. `scores` holds some classifiers' output for each class.
    """

    graph: ng.Graph
    groups: Sequence[np.ndarray] = ()
    classes: Sequence[np.ndarray] = ()
    share_alone: float = 0.0  # of the queries, which start outside all the groups
    household: np.ndarray | None = None
    n_labelled: int | None = None
    scores: Sequence[Sequence[np.ndarray]] = field(default=())


@dataclass(frozen=True)
class Problem:
    graph: ng.Graph
    members: np.ndarray  # a mask
    seeds: np.ndarray
    labels: np.ndarray | None
    outside: Sequence[int] = ()


def between(rng: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def split(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


# Edges, as arrays of two rows


def among(rng: Generator, nodes: np.ndarray, degree: float, fame: np.ndarray) -> np.ndarray:
    """Join random pairs of `nodes` up to about this mean degree, each by its `fame`."""
    size, share = len(nodes), fame[nodes] / fame[nodes].mean()
    if size > 400:
        return rng.choice(nodes, (2, int(size * degree / 2)), p=share / size)
    chances = np.outer(share, share) * degree / max(size - 1, 1)
    return nodes[np.array(np.triu(rng.random((size, size)) < chances, 1).nonzero())]


def fames(rng: Generator, n: int) -> np.ndarray:
    """Return equal factors on the degrees, or ones with a heavy tail."""
    return rng.lognormal(0, rng.uniform(0.3, 1.3) * (rng.random() < 0.5), n)


def graph_of(rng: Generator, n: int, inner: list[np.ndarray], outer: np.ndarray) -> ng.Graph:
    """Return the graph of these edges. Some have weights, which may be higher inside groups."""
    ends = np.sort(np.hstack([*inner, outer]), axis=0)
    ends, first = np.unique(ends[0] * n + ends[1], return_index=True)
    is_inner = first < sum(part.shape[1] for part in inner)
    weights = rng.lognormal(is_inner * rng.choice([0, 1.5]), rng.uniform(0, 2))
    weights = weights if rng.random() < 0.2 else None
    return ng.Graph.from_edges(*np.divmod(ends, n), weights, nodes=np.arange(n))


# Generated worlds


def blocks(rng: Generator) -> World:
    """Every node is in one block, and up to four fifths of its edges leave it."""
    size = between(rng, 15, 1200)
    n_blocks = int(between(rng, 2, min(60_000 / size, 500))) + (rng.random() < 0.5)
    sizes = 4 + (size * rng.lognormal(0, rng.choice([0, 0.5]), n_blocks)).astype(int)
    groups, n = split(np.repeat(np.arange(n_blocks), sizes)), sizes.sum()
    inside = between(rng, 3.5, min(0.8 * size, 35))
    # The upper end is near the limit at which edges alone show the blocks.
    outside = between(rng, inside / 20, min(inside**2 / 5, 4 * inside, inside * n_blocks / 3))
    outside, fame = min(outside, 600_000 / n), fames(rng, n)
    inner = [among(rng, group, inside, fame) for group in groups]
    return World(graph_of(rng, n, inner, among(rng, np.arange(n), outside, fame)), groups)


def faint_blocks(rng: Generator) -> World:
    """Large blocks that barely show in the edges, among many edges or few."""
    size = int(between(rng, 60, 800))
    n_blocks = int(between(rng, 5, min(50, 12_000 / size)))
    groups, n = split(np.arange(size * n_blocks) // size), size * n_blocks
    inside, fame = between(rng, 3, min(30, size / 8)), fames(rng, n) ** 0.7
    outside = min(inside * between(rng, 1, 4), inside * n_blocks / 3)
    inner = [among(rng, group, inside, fame) for group in groups]
    graph = graph_of(rng, n, inner, among(rng, np.arange(n), outside, fame))
    return World(graph, groups) if inside**2 > 3 * outside else World(graph, classes=groups)


def few_blocks(rng: Generator) -> World:
    """A few large blocks, as when a label is one of two classes. Some barely show in the edges."""
    n_blocks = rng.choice([2, 2, 2, 2, 3, 4, 5, 7])
    size = between(rng, 40, min(2500, 7000 / n_blocks))
    sizes = (size * rng.uniform(1, rng.choice([1, 2]), n_blocks)).astype(int)
    groups, n = split(np.repeat(np.arange(n_blocks), sizes)), sizes.sum()
    inside, fame = between(rng, 4, 25), fames(rng, n) ** 0.7
    outside = min(inside * rng.uniform(0.1, min(inside / 5, n_blocks)), 400_000 / n)
    inner = [among(rng, group, inside, fame) for group in groups]
    graph = graph_of(rng, n, inner, among(rng, np.arange(n), outside, fame))
    is_clear = inside**2 > 3 * outside + 2.5 * inside
    return World(graph, groups) if is_clear else World(graph, classes=groups)


def topics(rng: Generator) -> World:
    """Classes like those of papers or pages: loose unions of circles, which are not quite pure.

    Up to two thirds of the edges ignore the classes, at random or within clubs of their own.
    """
    n, n_classes = int(between(rng, 1500, 20_000)), int(between(rng, 2, 25))
    circle = np.sort(rng.integers(n / between(rng, 8, 150), size=n))
    field = circle // int(between(rng, 1, max(circle[-1] / n_classes / 2, 2)))
    shares = rng.dirichlet(np.full(n_classes, 4))
    labels = rng.choice(n_classes, field[-1] + 1, p=shares)[field]
    strays = rng.random(n) < rng.uniform(0, 0.25)
    labels[strays] = rng.choice(n_classes, strays.sum(), p=shares)
    club = rng.integers(n / between(rng, 10, 500), size=n)
    fame = rng.lognormal(0, rng.uniform(0.5, 1.4), n)
    degree = between(rng, 1.5, min(40, 200_000 / n))
    astray = between(rng, 0.04, min(0.25 + degree / 25, 0.7))
    mix = np.append((1 - astray) * rng.dirichlet([3, 2, 1.5]), astray * rng.dirichlet([0.4, 1]))
    ends = np.append(np.arange(n), rng.choice(n, int(n * (degree - 1)), p=fame / fame.sum()))
    scopes, others = rng.choice(5, len(ends), p=mix), np.empty_like(ends)
    for scope, keys in enumerate([circle, field, labels, club, 0 * labels]):  # Each cites in one.
        order, own = np.argsort(keys, kind="stable"), keys[ends[scopes == scope]]
        sums = np.append(0, np.bincount(keys, fame).cumsum())
        places = fame[order].cumsum().searchsorted(rng.uniform(sums[own], sums[own + 1]))
        others[scopes == scope] = order[places.clip(max=n - 1)]
    graph = graph_of(rng, n, [], np.array([ends, others]))
    return World(graph, classes=[group for group in split(labels) if len(group) > 20])


def rings(rng: Generator) -> World:
    """A few groups, sparse or dense, in a random graph."""
    n, typical = int(between(rng, 500, 20_000)), between(rng, 8, 120)
    sizes = np.clip(typical * rng.lognormal(0, 0.4, rng.integers(1, 13)), 5, n / 15).astype(int)
    groups = split(np.repeat(np.arange(len(sizes)), sizes))
    degree, fame = between(rng, 1.5, 16), fames(rng, n)
    fame[: sizes.sum()] = fame[: sizes.sum()] ** 0.5 * rng.choice([0.3, 1, 1])
    least = 2.5 + degree / 5
    inner = [
        among(rng, group, between(rng, least, max(least, min(len(group), 20))), np.ones(n))
        for group in groups
    ]
    graph = graph_of(rng, n, inner, among(rng, np.arange(n), degree, fame))
    return World(graph, groups, share_alone=0.35)


def overlapping(rng: Generator) -> World:
    """Dense groups that share members, drawn from pools."""
    pool, n_pools = int(between(rng, 25, 200)), int(between(rng, 5, 40))
    typical, n = between(rng, 5, pool / 3), pool * n_pools
    pools = np.arange(n_pools).repeat(int(pool * between(rng, 0.7, 2) / typical) + 1)
    sizes = np.clip(typical * rng.lognormal(0, 0.55, len(pools)), 4, 0.7 * pool).astype(int)
    groups = [
        pool * k + rng.choice(pool, size, False) for k, size in zip(pools, sizes, strict=True)
    ]
    density, fame = min(rng.uniform(0.5, 2), 1), np.ones(n)
    inner = [among(rng, group, density * (len(group) - 1), fame) for group in groups]
    noise = among(rng, np.arange(n), between(rng, 0.1, 4) * (rng.random() < 0.5), fame)
    return World(graph_of(rng, n, inner, noise), groups)


def nested(rng: Generator) -> World:
    """Teams in departments. Without labels, the team is the answer."""
    team, per_department = int(between(rng, 5, 25)), int(between(rng, 3, 30))
    n = team * per_department * int(between(rng, 3, 20))
    teams, departments = (split(np.arange(n) // size) for size in (team, team * per_department))
    inside, fame = min(rng.uniform(0.6, 1.2), 1) * (team - 1), np.ones(n)
    between_teams = inside * rng.uniform(0.15, 0.6)
    inner = [among(rng, group, inside, fame) for group in teams]
    inner += [among(rng, group, between_teams, fame) for group in departments]
    noise = among(rng, np.arange(n), between_teams * rng.uniform(0.02, 0.4), fame)
    return World(graph_of(rng, n, inner, noise), teams, departments)


def tiny(rng: Generator) -> World:
    """A few small groups with few edges between them, or with light ones between all pairs."""
    sizes = (between(rng, 4, 30) * rng.uniform(1, 1.3, int(between(rng, 2, 12)))).astype(int)
    labels, n = np.repeat(np.arange(len(sizes)), sizes), sizes.sum()
    groups, fame = split(labels), fames(rng, n) ** 0.8
    if rng.random() < 0.15:
        weights = np.where(labels[:, None] == labels, 1, between(rng, 0.01, 0.3))
        return World(ng.Graph(np.triu(weights * rng.lognormal(0, 0.2, (n, n)), 1)), groups)
    inside = min(between(rng, 3.5, rng.choice([8, 40])), sizes.min())
    inner = [among(rng, group, inside, fame) for group in groups]
    noise = among(rng, np.arange(n), inside * between(rng, 0.04, 0.4), fame)
    return World(graph_of(rng, n, inner, noise), groups)


def shared_things(rng: Generator) -> World:
    """Accounts and the things that they use. A household shares a few, and a ring shares them all.

    Some things are hubs, and accounts may also pay each other, most of all a few famous ones.
    """
    n, n_kinds = int(between(rng, 1500, 12_000)), rng.integers(1, 5)
    sizes = (between(rng, 8, 30) * rng.lognormal(0, 0.4, rng.integers(3, 13))).astype(int) + 3
    homes = np.cumsum(rng.random(n - sizes.sum()) > rng.uniform(0.05, 0.5))
    owners = [*np.repeat(np.arange(len(sizes)), sizes), *(len(sizes) + homes)]
    inner, pays = [], rng.random() < 0.7

    def add_things(users: np.ndarray, choice: np.ndarray, owner: np.ndarray) -> None:
        inner.append(np.array([users, len(owners) + choice]))
        owners.extend(owner)

    honest, per_thing = np.arange(sizes.sum(), n), rng.uniform(2.5, 7)
    for _ in range(n_kinds):
        keys = np.where(rng.random(len(homes)) < rng.choice([0, 0.7, 1]), homes, n + honest)
        _, first, choice = np.unique(keys, return_index=True, return_inverse=True)
        add_things(honest, choice, len(sizes) + homes[first])
    for ring, members in enumerate(split(np.array(owners[: sizes.sum()]))):
        for _ in range(max(n_kinds, 2)):
            count, users = int(len(members) / per_thing + 1.5), members.repeat(rng.integers(1, 3))
            add_things(users, rng.integers(count, size=len(users)), np.full(count, ring))
        inner.append(rng.choice(members, (2, int(len(members) * rng.uniform(0, 1.5) * pays))))
    n_inner = len(inner)
    for _ in range(rng.integers(0, 6)):
        users = rng.choice(n, int(between(rng, 30, n / 3)), False)
        add_things(users, 0 * users, np.array([max(owners) + 1]))
    shops = rng.choice(honest, int(between(rng, 100, len(honest))), False)
    fame = np.arange(1.0, len(shops) + 1) ** -rng.uniform(0.5, 1.3)
    count = int(n * rng.uniform(0.5, 4) * pays)
    payments = np.array(
        [rng.integers(n, size=count), rng.choice(shops, count, p=fame / fame.sum())]
    )
    graph = graph_of(rng, len(owners), inner[:n_inner], np.hstack([*inner[n_inner:], payments]))
    household = np.array(owners)
    return World(graph, split(household)[: len(sizes)], (), 0.45, household, n)


def two_sided(rng: Generator) -> World:
    """Users and items, joined at random. In a few groups the users share their items."""
    n_users, n_groups = int(between(rng, 150, 8000)), rng.integers(1, 9)
    n = n_users + int(n_users * between(rng, 0.2, 2))
    typical, degree = between(rng, 4, min(n_users / 30, 60)), between(rng, 1.5, 10)
    users, items = (rng.permutation(side) for side in np.split(np.arange(n), [n_users]))
    groups, inner = [], []
    for own_users, own_items in zip(*(np.array_split(x, 9) for x in (users, items)), strict=True):
        sizes = np.maximum(typical * rng.lognormal(0, 0.4, 2), 3).astype(int)
        a, b = own_users[: sizes[0]], own_items[: sizes[1]]
        i, j = np.nonzero(rng.random((len(a), len(b))) < between(rng, 4, 16) / max(len(a), len(b)))
        inner.append(np.array([a[i], b[j]]))
        groups.append(np.unique(inner[-1]))
    groups, inner, fame = groups[:n_groups], inner[:n_groups], fames(rng, n)
    fame[np.concatenate(groups)] = rng.choice([0.1, 0.3, 1])
    count = int(n_users * degree)
    ends = [rng.choice(side, count, p=fame[side] / fame[side].sum()) for side in (users, items)]
    return World(graph_of(rng, n, inner, np.array(ends)), groups, share_alone=0.25)


def plane(rng: Generator) -> World:
    """Regions of a grid, or of points that are joined to their nearest. Only labels show them."""
    side = int(between(rng, 40, 200))
    points = np.indices((side, side)).reshape(2, -1).T.astype(float)
    if rng.random() < 0.5:
        points += rng.normal(0, 0.5, points.shape)
    pairs = KDTree(points).query_pairs(
        rng.choice([1.1, 1.5, 2.0]) + points[0].any() / 2, output_type="ndarray"
    )
    centres = rng.uniform(0, side, (int(between(rng, 4, side * side / 80)), 2))
    regions = split(KDTree(centres).query(points)[1])
    graph = ng.Graph.from_edges(*pairs.T, nodes=np.arange(side * side))
    return World(graph, classes=[region for region in regions if len(region) > 20])


_MAKERS = blocks, faint_blocks, few_blocks, topics, rings, overlapping, nested, tiny, shared_things
GENERATORS = {make.__name__: make for make in (*_MAKERS, two_sided, plane)}


# Real worlds


def real_world(name: str, folder: Path | None, rng: Generator) -> World:
    """Return the even-numbered communities of a data set, or its classes."""
    if name.startswith("communities_"):
        graph, groups = communities(name, folder)
        return World(graph, groups[::2])
    data = largest_component(name, folder)
    classes = split(data.labels + 1)[1:]  # -1 is no class.
    if data.features is None:
        return World(data.graph, classes=classes)
    scores = [[classifier(data.features, group, rng) for _ in range(30)] for group in classes]
    return World(data.graph, classes=classes, scores=scores)


def varied(world: World, rng: Generator) -> World:
    """Return a world of classes as it is, or with fewer edges, random ones, or merged classes."""
    if world.groups or rng.random() < 0.5:
        return world
    graph, (i, j, _) = world.graph, world.graph.edges()
    if rng.random() < 0.5:
        kept = rng.random(len(i)) < between(rng, min(2 * graph.n_nodes / len(i), 0.9), 1)
        ends = np.array([i[kept], j[kept]])
    else:
        count = int(len(i) * rng.uniform(0, min(graph.volume / graph.n_nodes / 15, 1.5)))
        ends = np.hstack([[i, j], rng.choice(np.append(i, j), (2, count))])
    world = replace(world, graph=graph_of(rng, graph.n_nodes, [], ends.astype(np.int64)))
    if len(world.classes) > 5 and rng.random() < 0.4:
        parts = np.array_split(rng.permutation(len(world.classes)), rng.integers(3, 6))
        merged = [np.concatenate([world.classes[k] for k in part]) for part in parts]
        return replace(world, classes=merged, scores=())
    return world


def classifier(features: sp.csr_array, group: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the output of a ridge regression on a few members and a few other nodes."""
    count = int(between(rng, 8, 60))
    others = np.setdiff1d(np.arange(features.shape[0]), group)
    rows = np.append(rng.choice(group, count), rng.choice(others, count * rng.choice([1, 1, 5])))
    x = sp.csr_array(features[rows]).toarray()
    x, y = x - x.mean(axis=0), np.isin(rows, group) - count / len(rows)
    gram = x @ x.T
    ridge = between(rng, 0.1, 5) * gram.diagonal().mean() * np.eye(len(rows))
    margin = features @ (x.T @ np.linalg.solve(gram + ridge, y))
    margin -= np.quantile(margin, 1 - min(len(group) / len(margin) * rng.uniform(0.8, 2.2), 0.6))
    return margin > 0 if rng.random() < 0.2 else expit(margin / margin.std() * between(rng, 0.5, 8))


# Queries


def noisy_labels(
    rng: Generator, marked: np.ndarray, is_strong: bool, is_rare: bool = False
) -> np.ndarray:
    """Return flags, known members or scores for a mask. Weak ones may say next to nothing."""
    draws, kind = rng.random(len(marked)), rng.random()
    if kind < (0.3 if is_rare else 0.65):
        hit = rng.triangular(0.62 if is_strong else 0.58, 0.8, 1) if rng.random() < 0.9 else 1
        false = 1 - hit if rng.random() < 0.7 else rng.uniform(0, hit - 0.3)
        labels = draws < np.where(marked, hit, false)
    elif kind < (0.42 if is_rare else 0.72):
        labels = draws < np.where(marked, rng.uniform(0.2, 1), between(rng, 0.001, 0.05))
    elif kind < 0.86:
        return marked & (draws < between(rng, 0.03 if marked.sum() > 200 else 0.1, 1.2))
    else:
        labels = expit(rng.uniform(0.8, 3.5) * marked + rng.standard_normal(len(marked)))
    if rng.random() < 0.08:
        return np.where(rng.random(len(marked)) < rng.uniform(0.1, 0.8), np.nan, labels)
    return labels


def draw_problem(world: World, rng: Generator) -> Problem:
    """Draw a group, its seeds and its labels. The labels may mark other groups, or only those."""
    graph, n = world.graph, world.graph.n_nodes
    by_class = bool(world.classes) and (not world.groups or rng.random() < 0.3)
    groups, n_labelled = world.classes if by_class else world.groups, world.n_labelled or n
    number, members = rng.integers(len(groups)), np.zeros(n, bool)
    group = groups[number]
    members[group] = True
    many = int(between(rng, 2, max(2, min(len(group) / 4, 30))))
    starts = group[group < n_labelled] if rng.random() < 0.9 else group
    seeds = rng.choice(starts, min(many if rng.random() < 0.15 else 1, len(starts)), False)
    outside = rng.choice(np.flatnonzero(~members), len(seeds) * (rng.random() < 0.1))

    marked, kind = members.copy(), rng.random()
    if not by_class and len(groups) > 2 and rng.random() < (0.7 if world.share_alone else 0.1):
        count = len(groups) if world.share_alone else int(between(rng, 1, len(groups) / 3 + 1))
        marked[np.concatenate([groups[k] for k in rng.choice(len(groups), count, False)])] = True
    if rng.random() < max(world.share_alone, 0.04 * (len(groups) > 2)):
        seeds, members = stranger(world, marked, rng)
        outside = outside[:0]

    if by_class and kind > 0.88 and members[group].all():  # All that is known is the seeds.
        seeds = rng.choice(group, int(between(rng, 4, max(4, len(group) / 8))), False)
        labels = np.isin(np.arange(n), seeds) if rng.random() < 0.7 else None
        return Problem(graph, members, seeds, labels, outside)
    if by_class and world.scores and kind < 0.28:
        labels = world.scores[number][rng.integers(len(world.scores[number]))].copy()
    elif by_class or kind < 0.6:
        labels = noisy_labels(rng, marked, by_class, world.household is not None)
    elif kind < 0.7:
        labels = rng.random(n) < rng.uniform(-0.1, 1.15)  # They say nothing, and may be constant.
    else:
        return Problem(graph, members, seeds, None, outside)
    if members[group].all() and rng.random() < 0.2:
        labels[seeds] = 1  # The seeds are known cases.
    if labels.dtype == bool and len(groups) == 2 and not world.share_alone and rng.random() < 0.4:
        labels = ~labels  # Of two classes, the seeds have the one that is called 0.
    if n_labelled < n:
        labels = np.where(np.arange(n) < n_labelled, labels, rng.choice([0, 0, np.nan]))
    return Problem(graph, members, seeds, labels, outside)


def stranger(world: World, marked: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a seed that is not `marked` but may lie near, and the mask of its own group."""
    graph, nodes = world.graph, np.arange(world.graph.n_nodes)
    near = marked.astype(np.float32)
    for _ in range(rng.choice([1, 1, 2, 4])):
        near = near + graph.adjacency @ near
    eligible = ~marked & (nodes < (world.n_labelled or len(nodes)))
    close = eligible & (near > 0)
    seed = rng.choice(nodes[close if close.any() else eligible if eligible.any() else marked])
    if world.household is not None:
        return np.array([seed]), world.household == world.household[seed]
    own = [group for group in world.groups if seed in group]
    members = own[rng.integers(len(own))] if own else [seed]
    return np.array([seed]), np.isin(nodes, members)
