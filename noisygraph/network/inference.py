"""Running the network without dropout, on any number of nodes."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array
from noisygraph.backends.memory import blocks
from noisygraph.network.batches import gather
from noisygraph.network.dropout import NoDropout
from noisygraph.network.model import Network


def summarise(
    network: Network, x: Array | sp.csr_array, rows: np.ndarray | slice
) -> tuple[list[Array], Array]:
    """Return what `rows` tell each attention block, and their logits, on the device."""
    z, _ = network.encoder.forward(gather(x, rows, network.backend))
    logits, tape = network.forward(z, NoDropout(network.backend, z.dtype))
    return network.summaries(tape), logits


def infer(
    network: Network, x: Array | sp.csr_array, summaries: Sequence[Array]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's logits and unit embedding on the host, working a block at a time."""
    backend, sizes, n = network.backend, network.sizes, x.shape[0]
    logits = np.empty((n, sizes.n_classes), np.float32)
    embedding = np.empty((n, sizes.width), np.float32)
    for part in blocks(n, sizes.hidden + sizes.width + sizes.n_classes, 2**21):
        z, _ = network.encoder.forward(gather(x, part, backend))
        logits[part] = backend.to_host(
            network.forward(z, NoDropout(backend, z.dtype), summaries)[0]
        )
        embedding[part] = backend.to_host(backend.unit_rows(z))
    return logits, embedding
