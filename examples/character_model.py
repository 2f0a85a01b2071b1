"""A recurrent network learns to predict the next character of a text, and then writes its own.

It reads Python's language reference, or a file of yours. The baseline counts which character follows each pair.

    python character_model.py [--cell rnn|gru|lstm] [--epochs N] [FILE]
"""

import argparse
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.sandbox.rng_mrg import MRG_RandomStreams

CELLS = {"rnn": nn.SimpleRNN, "gru": nn.GRU, "lstm": nn.LSTM}


def python_reference():
    """Each paragraph only once, or the held-out text would repeat what was learned."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return "\n".join(dict.fromkeys(part for part in paragraphs if part.endswith(".")))


def trigram_bits(training, held_out, symbols, smoothing=0.02):
    def triples(rows):
        return [triple for row in rows.tolist() for triple in zip(row, row[1:], row[2:])]

    counts, pairs = Counter(triples(training)), Counter(triple[:2] for triple in triples(training))
    chances = [(counts[t] + smoothing) / (pairs[t[:2]] + smoothing * symbols) for t in triples(held_out)]
    return -np.log2(chances).mean()


def write(model, prompt, length, temperature=0.6):
    """Reads the prompt, and then its own choices. The whole loop is one compiled function."""
    embedding, recurrent, readout = model.layers
    random = MRG_RandomStreams(1)

    def step(*states):
        code = random.multinomial(pvals=T.nnet.softmax(readout(states[0]) / temperature)).argmax(axis=1)
        return [code, *recurrent.step(embedding(code), *states)]

    _, states = recurrent.run(embedding(prompt[None]))
    (codes, *_), updates = symdl.scan(step, outputs_info=[None, *states], n_steps=length)
    return symdl.function([], codes[:, 0], updates=updates)()


def plot(cell, history, baseline):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="bits for each character", title="Predicting the next character")
    for key, role in (("loss", "training"), ("val_loss", "held out")):
        axes.plot(1 + np.arange(len(history[key])), history[key] / np.log(2), ".-", label=f"{cell.upper()}, {role}")
    axes.axhline(baseline, color="0.5", linestyle="--", label="trigram counts, held out")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    figure.savefig("character_model.png")
    print("saved character_model.png")


def main(text=None, cell="lstm", units=128, window=64, epochs=12, sample_length=400):
    """Returns the bits that each method needs for a character of held-out text, and a sample of writing."""
    nn.seed(0)
    text = python_reference() if text is None else text
    if len(text) < 10 * (window + 1):
        raise SystemExit(f"the text has {len(text)} characters, and needs at least {10 * (window + 1)}")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    rows = codes[: len(codes) - len(codes) % (window + 1)].reshape(-1, window + 1)
    training, held_out = np.split(rows, [len(rows) * 9 // 10])

    layers = [nn.Embedding(len(alphabet), 32), CELLS[cell](units, return_sequences=True), nn.Dense(len(alphabet))]
    model = nn.Sequential(layers, input_shape=[None])
    rate = nn.schedules.cosine(0.01, epochs * len(training) // 32 + 1)
    model.compile("adam", "logit_cross_entropy", learning_rate=rate, clip_norm=1)
    validation = held_out[:, :-1], held_out[:, 1:]
    history = model.fit(training[:, :-1], training[:, 1:], batch_size=32, epochs=epochs, validation_data=validation)

    bits = {cell: history["val_loss"][-1] / np.log(2), "trigram": trigram_bits(training, held_out, len(alphabet))}
    for name, value in bits.items():
        print(f"{name} bits for each character = {value:.2f}")
    sample = "".join(alphabet[write(model, codes[:20], sample_length)])
    print(f"\n{text[:20]}{sample}\n")
    if find_spec("matplotlib"):
        plot(cell, history, bits["trigram"])
    return bits | {"sample": sample}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a text in UTF-8")
    parser.add_argument("--cell", choices=CELLS, default="lstm")
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    symdl.config.floatX = "float32"
    main(options.file and options.file.read_text(encoding="utf-8"), options.cell, epochs=options.epochs)
