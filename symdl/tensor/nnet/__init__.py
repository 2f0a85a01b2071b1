"""The parts of neural networks: activations, losses, convolutions and normalisation."""

from symdl.tensor.elementwise import sigmoid, softplus
from symdl.tensor.nnet import abstract_conv, blocksparse, bn, conv, conv3d2d, dnn, neighbours
from symdl.tensor.nnet.abstract_conv import (
    causal_conv1d,
    conv2d_grad_wrt_inputs,
    conv2d_transpose,
    conv3d,
    separable_conv2d,
    separable_conv3d,
)
from symdl.tensor.nnet.abstract_conv import conv2d_with_old_keywords as conv2d
from symdl.tensor.nnet.activations import (
    elu,
    h_softmax,
    hard_sigmoid,
    logsoftmax,
    relu,
    selu,
    softmax,
    softmax_graph,
    softmax_with_bias,
    softsign,
)
from symdl.tensor.nnet.bn import batch_normalization
from symdl.tensor.nnet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    confusion_matrix,
    crossentropy_categorical_1hot,
    crossentropy_softmax_1hot,
    crossentropy_softmax_1hot_with_bias,
    crossentropy_softmax_argmax_1hot_with_bias,
    crossentropy_softmax_max_and_argmax_1hot,
    crossentropy_softmax_max_and_argmax_1hot_with_bias,
    sigmoid_binary_crossentropy,
)

ultra_fast_sigmoid = sigmoid  # the exact one is already vectorised

__all__ = [
    "abstract_conv",
    "batch_normalization",
    "binary_crossentropy",
    "blocksparse",
    "bn",
    "categorical_crossentropy",
    "causal_conv1d",
    "confusion_matrix",
    "conv",
    "conv2d",
    "conv2d_grad_wrt_inputs",
    "conv2d_transpose",
    "conv3d",
    "conv3d2d",
    "crossentropy_categorical_1hot",
    "crossentropy_softmax_1hot",
    "crossentropy_softmax_1hot_with_bias",
    "crossentropy_softmax_argmax_1hot_with_bias",
    "crossentropy_softmax_max_and_argmax_1hot",
    "crossentropy_softmax_max_and_argmax_1hot_with_bias",
    "ctc",
    "dnn",
    "elu",
    "h_softmax",
    "hard_sigmoid",
    "logsoftmax",
    "neighbours",
    "relu",
    "selu",
    "separable_conv2d",
    "separable_conv3d",
    "sigmoid",
    "sigmoid_binary_crossentropy",
    "softmax",
    "softmax_graph",
    "softmax_with_bias",
    "softplus",
    "softsign",
    "ultra_fast_sigmoid",
]
