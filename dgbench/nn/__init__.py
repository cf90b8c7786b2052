"""What methods are built from: backbones, normalisation layers, layer surgery and a few shared formulas.

Other modules hold more, each for one family of methods: `averaging`, `episodes`, `phased`, `fitted` and `autoencoder`.
"""

from dgbench.nn.adversarial import entropy, ramp, reverse_gradient
from dgbench.nn.discrepancy import squared_mmd
from dgbench.nn.mixed import MixedNorm
from dgbench.nn.networks import AlexNet, Backbone, LeNet, ResNet
from dgbench.nn.norm import Norm, on_branch
from dgbench.nn.precision import in_float32
from dgbench.nn.primitive import normalise, pool_moments
from dgbench.nn.statistics import batch_average, live_layers, use_batch_statistics
from dgbench.nn.style import split_style
from dgbench.nn.surgery import freeze, freeze_batch_norm, replace_batch_norm, set_mode
from dgbench.nn.svm import fit_svm
from dgbench.nn.switchable import SwitchableNorm, mean_shares
from dgbench.plumbing.tensors import to_device

__all__ = [
    "AlexNet",
    "Backbone",
    "LeNet",
    "MixedNorm",
    "Norm",
    "ResNet",
    "SwitchableNorm",
    "batch_average",
    "entropy",
    "fit_svm",
    "freeze",
    "freeze_batch_norm",
    "in_float32",
    "live_layers",
    "mean_shares",
    "normalise",
    "on_branch",
    "pool_moments",
    "ramp",
    "replace_batch_norm",
    "reverse_gradient",
    "set_mode",
    "split_style",
    "squared_mmd",
    "to_device",
    "use_batch_statistics",
]
