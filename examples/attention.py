"""Attention learns where to look, to rewrite a date such as "Friday 3 May 1957" as 1957-05-03.

Each character has a key, made from its surroundings, and a value, made from itself alone. Each place in the answer has
a query, and gets a mean of the values, weighted by how well their keys match it. `nn.Attention` is this as a layer,
with several heads. The baseline weighs all the characters alike.
"""

from datetime import date, timedelta
from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn

FORMATS = ["{0:%A} {0.day} {0:%B %Y}", "{0:%B} {0.day}, {0:%Y}", "{0.day} {0:%b %Y, %a}", "{0:%a %b} {0.day} {0:%Y}"]
LONGEST, ANSWER = len("Wednesday 30 September 2000"), len("2000-09-30")


def dates(count, rng):
    """Questions and answers as ASCII codes. Zeros pad the questions."""
    days = [date(1900, 1, 1) + timedelta(int(n)) for n in rng.integers(200 * 365, size=count)]
    questions = [rng.choice(FORMATS).format(day).ljust(LONGEST, "\0") for day in days]
    return [np.array([list(text.encode()) for text in texts]) for texts in (questions, map(date.isoformat, days))]


def learn(questions, answers, units, steps, rng, attends):
    """Returns a function from questions to answers, and to the weight that each place gave to each character."""
    nn.seed(0)
    x, y = T.lmatrix("questions"), T.lmatrix("answers")
    characters = nn.Embedding(128, units, initializer=nn.initializers.normal((128, units), 1))
    surroundings = nn.Sequential([nn.Dense(units, "relu"), nn.Dense(units)], input_shape=[LONGEST, 7 * units])
    places = nn.Embedding(ANSWER, units, initializer="glorot_uniform")
    readout = nn.Sequential([nn.Dense(4 * units, "relu"), nn.Dense(128)], input_shape=[ANSWER, units])

    margin = T.zeros_like(x[:, :3])
    padded = characters(T.concatenate([margin, x, margin], axis=1))
    keys = surroundings(T.concatenate([padded[:, n : n + LONGEST] for n in range(7)], axis=2))
    queries, values = places.weight, characters(x)
    scores = T.einsum("pu,bcu->bpc", queries, keys) * (units**-0.5 if attends else 0)
    weights = T.nnet.softmax(T.switch(x[:, None] > 0, scores, -1e9), axis=2)
    logits = readout(queries + T.batched_dot(weights, values))

    parameters = [p for layer in (characters, surroundings, places, readout) for p in layer.parameters]
    updates = nn.adam(nn.losses.logit_cross_entropy(logits, y).mean(), parameters, nn.schedules.cosine(0.01, steps))
    train = symdl.function([x, y], updates=updates)
    for rows in rng.integers(len(questions), size=(steps, 32)):
        train(questions[rows], answers[rows])
    return symdl.function([x], [logits.argmax(axis=2), weights])


def plot(questions, answers, weights):
    from matplotlib.figure import Figure

    lengths = np.count_nonzero(questions, axis=1)
    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = figure.subplots(1, len(questions), width_ratios=lengths)
    for axes, question, answer, weight, length in zip(panels, questions, answers, weights, lengths):
        image = axes.imshow(weight[:, :length], cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(length), map(chr, question[:length]))
        axes.set_yticks(range(ANSWER), map(chr, answer))
        axes.set_xlabel("what it read")
    panels[0].set_ylabel("what it wrote")
    figure.colorbar(image, label="weight of attention")
    figure.savefig("attention.png")
    print("saved attention.png")


def main(units=32, steps=3000, count=10000, test_count=1000):
    """Returns the share of new dates that each model rewrites without a mistake."""
    rng = np.random.default_rng(0)
    training, (questions, answers) = dates(count, rng), dates(test_count, rng)
    written, weights = learn(*training, units, steps, rng, attends=True)(questions)
    baseline, _ = learn(*training, units, steps, rng, attends=False)(questions)
    shares = {"attention": (written == answers).all(axis=1).mean(), "uniform": (baseline == answers).all(axis=1).mean()}
    for name, share in shares.items():
        print(f"{name} accuracy = {share:.3f}")
    if find_spec("matplotlib"):
        plot(questions[:2], written[:2], weights[:2])
    return shares


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main()
