"""A generated shop whose departments a weak model got partly wrong, for the demo's review."""

from dataclasses import dataclass

import numpy as np

import noisygraph as ng

_GOODS = {
    "Camping": "tent, lantern, hammock, compass, backpack, sleeping bag, trail stove, tarp",
    "Garden": "spade, rake, hose reel, trowel, planter, wheelbarrow, sprinkler, watering can",
    "Kitchen": "whisk, kettle, saucepan, cheese grater, ladle, colander, teapot, mixing bowl",
    "Office": "stapler, ring binder, notebook, desk lamp, ruler, hole punch, pen tray, clipboard",
}
_STYLES = "Compact, Large, Classic, Lightweight, Sturdy, Everyday"
_COLOURS = "red, green, blue, black, white, grey"


@dataclass(frozen=True)
class Shop:
    """The edges join products that are bought together. A title shows a person the `truth`."""

    graph: ng.Graph
    features: np.ndarray
    titles: np.ndarray
    labels: np.ndarray
    truth: np.ndarray

    def tables(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the input files of `noisygraph audit`, by their names."""
        ids, (i, j, _) = self.graph.ids, self.graph.edges()
        columns = {f"x{k}": column for k, column in enumerate(self.features.T)}
        return {
            "bought.csv": {"source": ids[i], "target": ids[j]},
            "products.csv": {"id": ids, "title": self.titles, "label": self.labels},
            "features.csv": {"id": ids} | columns,
        }


def generate_shop(rng: np.random.Generator, n_products: int = 2400) -> Shop:
    data = ng.generators.block_model(n_products, len(_GOODS), degree=14, random_state=rng)
    graph = ng.Graph(data.graph, ids=[f"sku-{k}" for k in range(n_products)])
    assert data.features is not None
    truth = np.array(list(_GOODS), object)[data.labels]

    def title(department: str) -> str:
        parts = _STYLES, _GOODS[department], _COLOURS
        return "{} {}, {}".format(*(rng.choice(words.split(", ")) for words in parts))

    labels = ng.noise.weak_model(truth, data.features, random_state=rng).labels
    return Shop(graph, data.features, np.array([*map(title, truth)], object), labels, truth)
