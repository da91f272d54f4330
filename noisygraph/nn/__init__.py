"""Layers, losses and Adam, with gradients derived by hand. `docs/nn.md` is the guide.

A layer's `forward` returns its output and what `backward` needs, and `backward` returns the
gradient of the input. Neither changes its arguments. `d_x` is the loss's gradient in x.
"""

from noisygraph.nn.attention import LinearAttention
from noisygraph.nn.checking import check_gradient, check_layer
from noisygraph.nn.layers import MLP, Dropout, LayerNorm, Linear, Residual
from noisygraph.nn.losses import bounded_label_loss, contrastive_loss, label_loss
from noisygraph.nn.parameters import Adam, Flat, Layer

__all__ = [
    "MLP",
    "Adam",
    "Dropout",
    "Flat",
    "Layer",
    "LayerNorm",
    "Linear",
    "LinearAttention",
    "Residual",
    "bounded_label_loss",
    "check_gradient",
    "check_layer",
    "contrastive_loss",
    "label_loss",
]
