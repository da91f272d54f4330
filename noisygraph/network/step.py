"""Lines 2 to 8 of Algorithm 1: both losses on one batch, and every gradient."""

from noisygraph.backends import Array
from noisygraph.network.batches import Batch
from noisygraph.network.layers import Masks
from noisygraph.network.losses import graph_loss, label_loss
from noisygraph.network.model import Network


def backpropagate(
    network: Network, batch: Batch, masks: Masks, negatives: slice, alpha: float, temperature: float
) -> tuple[Array, Array]:
    """Overwrite the network's gradients with those of Eq. 13, and return its two terms.

    The second term includes alpha. Nothing here reads from the device.
    """
    backend, m = network.backend, len(batch.targets)
    z, encoded = network.encoder.forward(batch.x)
    logits, tape = network.forward(z[:m], masks)
    labels, d_logits = label_loss(logits, batch.targets, backend)
    d_z = network.backward(d_logits, tape)
    if m < len(z):  # The other rows are partners in the graph loss, and nothing else.
        d_z = backend.xp.concatenate([d_z, backend.xp.zeros_like(z[m:])])
    graph = 0 * labels
    if alpha:
        weights = alpha * batch.weights
        graph = graph_loss(
            z, batch.table, batch.ties, weights, negatives, temperature, d_z, backend
        )
    network.encoder.backward(d_z, encoded)
    return labels, graph
