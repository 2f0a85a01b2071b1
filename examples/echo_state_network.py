"""An echo state network forecasts the chaotic Mackey-Glass series.

The recurrent weights are random and never change. Only a linear readout of the states is learned, in one step, by
ridge regression. The baseline is the same regression on as many past values as the reservoir has units.
"""

from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T

DELAY = 17
SETTLING = 300  # steps that are left out, while the reservoir forgets its first state


def mackey_glass(length):
    values = [1.2] * (DELAY + 1)
    for _ in range(length):
        delayed = values[-DELAY - 1]
        values.append(0.9 * values[-1] + 0.2 * delayed / (1 + delayed**10))
    return np.array(values[-length:])


def reservoir(units, rng, leak=0.3, spectral_radius=1.2):
    """A function from a series to the state after each of its steps."""
    recurrent = rng.normal(size=(units, units))
    recurrent *= spectral_radius / np.abs(np.linalg.eigvals(recurrent)).max()
    weight, bias, recurrent = (w.astype(symdl.config.floatX) for w in (*rng.uniform(-1, 1, (2, units)), recurrent))

    def step(value, state):
        return (1 - leak) * state + leak * T.tanh(value * weight + bias + T.dot(state, recurrent))

    series = T.vector("series")
    states, _ = symdl.scan(step, series, T.zeros([units]))
    return symdl.function([series], states, allow_input_downcast=True)


def ridge_regression(penalty=1e-7):
    """A function that fits the first rows to their targets, and predicts the rest. It needs double precision."""
    features, targets = T.dmatrix("features"), T.dvector("targets")
    x = T.concatenate([features, T.ones_like(features[:, :1])], axis=1)
    known, unknown = x[: targets.shape[0]], x[targets.shape[0] :]
    readout = T.slinalg.solve(T.dot(known.T, known) + penalty * T.eye(x.shape[1]), T.dot(targets, known))
    return symdl.function([features, targets], T.dot(unknown, readout))


def plot(truth, forecasts, errors, horizon):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="step after training", title=f"Forecasts made {horizon} steps earlier")
    axes.plot(truth[:400], color="0.8", linewidth=5, label="Mackey-Glass series")
    for name, forecast in forecasts.items():
        axes.plot(forecast[:400], linewidth=1.2, label=f"{name} (error {errors[name]:.3f})")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig("echo_state_network.png")
    print("saved echo_state_network.png")


def main(units=300, training_steps=4000, test_steps=1000, horizon=84):
    """Returns each method's root mean square error, as a share of the series' standard deviation."""
    series = mackey_glass(SETTLING + training_steps + test_steps + horizon)
    present, future = series[:-horizon] - 1, series[SETTLING + horizon :]
    targets, truth = future[:training_steps], future[training_steps:]
    features = {
        "echo state": reservoir(units, np.random.default_rng(0))(present),
        "linear": np.lib.stride_tricks.sliding_window_view(np.pad(present, (units - 1, 0)), units),
    }
    regress = ridge_regression()
    forecasts = {name: regress(rows[SETTLING:], targets) for name, rows in features.items()}
    errors = {name: np.sqrt(np.mean((forecast - truth) ** 2)) / truth.std() for name, forecast in forecasts.items()}
    for name, error in errors.items():
        print(f"{name} error = {error:.3f}")
    if find_spec("matplotlib"):
        plot(truth, forecasts, errors, horizon)
    return errors


if __name__ == "__main__":
    main()
