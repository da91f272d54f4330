"""The network's input when it has no closed-form start: the features, scaled and no more."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.data.features import Features, Scaling
from noisygraph.stacking.embedding import Structure
from noisygraph.storage.schema import record


@record("plain inputs")
@dataclass(frozen=True)
class PlainInputs:
    """Has a `scaling`, or else a `structure`."""

    scaling: Scaling | None
    structure: Structure | None

    @classmethod
    def fit(
        cls,
        weights: sp.csr_array,
        features: Features | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> PlainInputs:
        if features is None:
            return cls(None, Structure.fit(weights, backend, rng))
        scaling = Scaling.fit(features, rng)
        if scaling.rarity is not None:  # The paper does not weigh words by their rarity.
            scaling = replace(scaling, rarity=np.sign(scaling.rarity))
        return cls(scaling, None)

    def apply(
        self, weights: sp.csr_array, features: Features | None, seen: np.ndarray, backend: Backend
    ) -> Array | sp.csr_array:
        """Return a dense device matrix, or a sparse host matrix."""
        if self.structure is not None:
            return self.structure.extend(seen, weights, backend)
        assert self.scaling is not None
        assert features is not None
        x = self.scaling.apply(features)
        return backend.to_device(x) if isinstance(x, np.ndarray) else x
