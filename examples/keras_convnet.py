"""A convolutional network in Keras 2.2, which believes that it runs on Theano.

pip install Keras==2.2.4
symdl run examples/keras_convnet.py
"""

import os

import digits
import numpy as np

os.environ["KERAS_BACKEND"] = "theano"  # Keras reads this when it is imported

from keras import layers, models, optimizers


def main(folder=None, count=None, epochs=5, batch_size=50):
    (images, labels), test = digits.load(folder, count)
    np.random.seed(0)
    order = {"data_format": "channels_first"}
    model = models.Sequential()
    model.add(layers.Conv2D(8, 5, activation="relu", input_shape=(1, 28, 28), **order))
    model.add(layers.MaxPooling2D(2, **order))
    model.add(layers.Conv2D(16, 5, activation="relu", **order))
    model.add(layers.MaxPooling2D(2, **order))
    model.add(layers.Flatten())
    model.add(layers.Dropout(0.2))
    model.add(layers.Dense(10, activation="softmax"))
    model.compile(optimizers.Adam(lr=0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, labels, batch_size, epochs, verbose=2)

    loss, accuracy = model.evaluate(*test, batch_size=batch_size, verbose=0)
    print(f"test loss = {loss:.4f}")
    print(f"test accuracy = {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main(**vars(digits.command_line(__doc__).parse_args()))
