"""A Clockwork RNN learns to play a waveform from memory, with no input.

Its units form modules that tick every 1, 2, 4, ... steps and hold their values in between. A module hears only itself
and slower ones. With every period 1 the same code is a plain RNN, which is the baseline.
"""

from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn


def waveform(length):
    time = np.arange(length)
    wave = np.sin(time / 23) + np.sin(time / 7 + 1) * np.cos(time / 41) + 0.5 * np.sin(time**1.5 / 70)
    return (wave / wave.std()).astype(symdl.config.floatX)


def learn(wave, periods, steps):
    """Trains a network that has a unit for each of the `periods`, and returns what it then plays."""
    nn.seed(0)
    units = len(periods)
    recurrent = nn.Dense(units, initializer=nn.initializers.normal((units, units), units**-0.5), input_shape=[units])
    readout = nn.Dense(1, input_shape=[units])
    first_state = symdl.shared(nn.initializers.normal([units], 0.5).astype(wave.dtype))
    is_heard = symdl.shared(periods[:, None] >= periods)  # from the row's unit by the column's
    ticks = symdl.shared(np.arange(len(wave))[:, None] % periods == 0)

    def step(is_ticking, state):
        return T.switch(is_ticking, T.tanh(T.dot(state, recurrent.weight * is_heard) + recurrent.bias), state)

    states, _ = symdl.scan(step, ticks, first_state)
    played = readout(states)[:, 0]
    parameters = [first_state, *recurrent.parameters, *readout.parameters]
    updates = nn.adam(T.mean(T.sqr(played - wave)), parameters, nn.schedules.cosine(0.01, steps), clip_norm=1)
    train = symdl.function([], played, updates=updates)
    for _ in range(steps):
        latest = train()
    return latest


def plot(wave, played, errors):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    for axes, name in zip(figure.subplots(2, sharex=True), played):
        axes.plot(wave, color="0.8", linewidth=5, label="target")
        axes.plot(played[name], linewidth=1.2, label="played")
        axes.set_title(f"{name} RNN: squared error {errors[name]:.5f}")
    axes.set_xlabel("step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig("clockwork_rnn.png")
    print("saved clockwork_rnn.png")


def main(length=320, modules=8, module_units=6, steps=3000):
    """Returns each network's mean squared error. That of silence is about 1."""
    wave, periods = waveform(length), np.repeat(2 ** np.arange(modules), module_units)
    played = {"clockwork": learn(wave, periods, steps), "plain": learn(wave, np.ones_like(periods), steps)}
    errors = {name: np.mean((output - wave) ** 2) for name, output in played.items()}
    for name, error in errors.items():
        print(f"{name} error = {error:.5f}")
    if find_spec("matplotlib"):
        plot(wave, played, errors)
    return errors


if __name__ == "__main__":
    main()
