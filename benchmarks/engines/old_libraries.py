"""The tanh perceptron through Keras 2.2.4 and Lasagne 0.1, unmodified, with symdl in Theano's place."""

import os
from importlib.util import find_spec

import numpy as np

import symdl
import symdl.compat
import symdl.tensor as T
from engines import Unsupported


def _layers(job):
    """Each layer's weights, bias and activation."""
    weights, biases = job.parameters[::2], job.parameters[1::2]
    return zip(weights, biases, ["tanh"] * (len(weights) - 1) + ["softmax"])


def _keras(job):
    os.environ["KERAS_BACKEND"] = "theano"
    import keras

    model = keras.Sequential()
    for w, b, activation in _layers(job):
        model.add(keras.layers.Dense(len(b), activation=activation, input_dim=len(w)))
    model.set_weights(job.parameters)
    model.compile(keras.optimizers.SGD(job.rate), "sparse_categorical_crossentropy")
    return model.train_on_batch


def _lasagne(job):
    import lasagne

    x, labels = T.matrix(), T.lvector()
    network = lasagne.layers.InputLayer((None, len(job.parameters[0])), x)
    for w, b, activation in _layers(job):
        network = lasagne.layers.DenseLayer(network, len(b), w, b, getattr(lasagne.nonlinearities, activation))
    loss = lasagne.objectives.categorical_crossentropy(lasagne.layers.get_output(network), labels).mean()
    updates = lasagne.updates.sgd(loss, lasagne.layers.get_all_params(network), job.rate)
    return symdl.function([x, labels], loss, updates=updates)


def build(job, device):
    if not find_spec(job.library):
        raise Unsupported(f"{job.library} is not installed")
    symdl.compat.install()
    symdl.config.floatX, symdl.config.device = job.dtype.name, device
    return {"keras": _keras, "lasagne": _lasagne}[job.library](job), job.inputs, np.asarray
