"""The jobs in symdl, as a user of Theano would write them."""

import functools
import itertools

import numpy as np
from harness.formulas import NORM_EPSILON

import symdl
import symdl.tensor as T
from engines.theano_style import function_and_arguments, operations
from symdl.tensor.signal.pool import pool_2d


def _by_channel(vector):
    return vector.dimshuffle("x", 0, "x", "x")


def _batch_norm(x, gain, bias):
    return T.nnet.bn.batch_normalization_train(x, _by_channel(gain), _by_channel(bias), "spatial", NORM_EPSILON)[0]


def _dropout(seeds, x, kept):
    from symdl.sandbox.rng_mrg import MRG_RandomStreams

    return x * MRG_RandomStreams(next(seeds)).binomial(x.shape, p=kept, dtype=x.dtype) / kept


def build(job, device):
    ops = operations(
        symdl,
        T,
        sigmoid=T.nnet.sigmoid,
        relu=T.nnet.relu,
        softmax=T.nnet.softmax,
        batched_dot=T.batched_dot,
        convolve=lambda x, w, b: T.nnet.conv2d(x, w, filter_flip=False) + _by_channel(b),
        convolve_padded=lambda x, w, padding, stride: T.nnet.conv2d(
            x, w, border_mode=padding, subsample=(stride, stride), filter_flip=False
        ),
        batch_norm=_batch_norm,
        pool=lambda x: pool_2d(x, (2, 2), ignore_border=True),
        flatten=lambda x: x.flatten(2),
        image_mean=lambda x: x.mean((2, 3)),
        dropout=functools.partial(_dropout, itertools.count(1)),
        logsumexp=lambda x, axis: T.log(T.sum(T.exp(x), axis)),
        logistic_loss=lambda z, y: T.nnet.binary_crossentropy(T.nnet.sigmoid(z), y).mean(),
        cross_entropies=lambda z, labels: T.nnet.categorical_crossentropy(T.nnet.softmax(z), labels),
    )
    output = functools.partial(symdl.Out, on_device=True)
    step, arguments = function_and_arguments(symdl, T, ops, job, False, output, device=device)
    if device == "cpu" or job.batch:
        return step, arguments, np.asarray
    from symdl.codegen.cuda.device import open_device

    return step, list(map(open_device(0).upload, arguments)), np.asarray
