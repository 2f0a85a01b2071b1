"""A convolutional network in Lasagne 0.1 and Theano's own API, with no word of symdl in its code.

pip install Lasagne==0.1 'setuptools<80'
symdl run examples/lasagne_convnet.py
"""

import digits
import lasagne
import numpy as np
import theano
import theano.tensor as T
from lasagne import layers


def network(x):
    layer = layers.InputLayer((None, 1, 28, 28), x)
    for filters in (8, 16):
        layer = layers.MaxPool2DLayer(layers.Conv2DLayer(layer, filters, 5), 2)
    return layers.DenseLayer(layers.dropout(layer, 0.2), 10, nonlinearity=lasagne.nonlinearities.softmax)


def main(folder=None, count=None, epochs=5, batch_size=50):
    (images, labels), test = digits.load(folder, count)
    np.random.seed(0)
    x, y = T.tensor4("x"), T.lvector("y")
    model = network(x)

    def loss_of(probabilities):
        return lasagne.objectives.categorical_crossentropy(probabilities, y).mean()

    loss = loss_of(layers.get_output(model))
    updates = lasagne.updates.nesterov_momentum(loss, layers.get_all_params(model, trainable=True), learning_rate=0.02)
    train = theano.function([x, y], loss, updates=updates)
    probabilities = layers.get_output(model, deterministic=True)
    evaluate = theano.function([x, y], [loss_of(probabilities), T.mean(T.eq(probabilities.argmax(axis=1), y))])

    for epoch in range(1, epochs + 1):
        batches = np.split(np.random.permutation(len(images)), range(batch_size, len(images), batch_size))
        print(f"epoch {epoch}: loss {np.mean([train(images[rows], labels[rows]) for rows in batches]):.4f}")

    loss, accuracy = evaluate(*test)
    print(f"test loss = {loss:.4f}")
    print(f"test accuracy = {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main(**vars(digits.command_line(__doc__).parse_args()))
