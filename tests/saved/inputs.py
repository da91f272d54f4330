"""What the models of formats 2 and 3 were fitted on. RandomState's streams never change."""

import numpy as np
import pandas as pd

import noisygraph as ng

N = 400
rng = np.random.RandomState(0)
TRUTH = np.arange(N) % 2
sources = rng.randint(N, size=1600)
targets = 2 * rng.randint(N // 2, size=1600) + (TRUTH[sources] ^ (rng.rand(1600) < 0.05))
PLAIN = ng.Graph.from_edges(sources, targets, nodes=range(N))
TYPED = ng.Graph.from_edges(
    sources, targets, rng.rand(1600), range(N), ["a", "b"] * 800, directed=True, repeats="sum"
)
MATRIX = rng.randn(N, 2) + np.outer(TRUTH, [2.5, 0])
TABLE = pd.DataFrame(
    {
        "price": np.where(rng.rand(N) < 0.1, np.nan, MATRIX[:, 0]),
        "shop": np.array(["north", "south", None])[(TRUTH + (rng.rand(N) < 0.3)) % 3],
        "title": [
            f"{['red boot', 'green tea'][c]} size {k % 67 + 10}" for k, c in enumerate(TRUTH)
        ],
        "added": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N) + 90 * TRUTH, "D"),
        "vector": list(rng.randn(N, 3) + TRUTH[:, None]),
    }
)
TABLE.loc[(TRUTH == 1) & (np.arange(N) < 150), "title"] = None
CROSSED = rng.randn(N, 2)

# For each file: its graph and features. The rest of each fit is in the file.
INPUTS = {
    "table": (TYPED, TABLE),
    "verdicts": (PLAIN, MATRIX),
    "none": (np.eye(16, k=2), None),
    "rncgln": (PLAIN, CROSSED),
    "paper": (PLAIN, MATRIX),
}
