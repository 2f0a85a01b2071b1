"""Skip-gram with negative sampling (word2vec) learns a vector for each word of Python's language reference.

A word's vector learns to tell the words that stand near it from words drawn at random, so words that are used alike get
like vectors. To measure that, some words are spelt in capitals half of the time. The model sees two unrelated words,
and should find that each is the other's nearest. The baselines are chance, and the plain counts of each word's
neighbours. On so short a text those do about as well, but with a number for each word of the vocabulary.
"""

import re
from collections import Counter
from importlib.util import find_spec
from pydoc_data.topics import topics

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn

SHOWN = ["list", "tuple", "integer", "float", "left", "right", "try", "finally", "local", "global", "true", "false"]


def python_reference():
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return re.findall(r"[a-z_]+", " ".join(dict.fromkeys(paragraphs)).lower())


def learn(pairs, size, units, steps, rng, batch=512, negatives=10):
    """Returns a vector for each word, from rows that each hold a word and a neighbour."""
    as_word, as_neighbour = nn.Embedding(size, units), nn.Embedding(size, units)
    word, candidates = T.lvector("word"), T.lmatrix("candidates")  # the first candidate is the true neighbour
    scores = T.sum(as_word(word)[:, None] * as_neighbour(candidates), axis=2)
    loss = T.mean(T.nnet.softplus(-scores[:, 0]) + T.nnet.softplus(scores[:, 1:]).sum(axis=1))
    updates = nn.adam(loss, [as_word.weight, as_neighbour.weight], nn.schedules.cosine(0.02, steps), weight_decay=5e-5)
    train = symdl.function([word, candidates], updates=updates)
    for _ in range(steps):
        rows = rng.integers(len(pairs), size=(batch, 1 + negatives))
        train(pairs[rows[:, 0], 0], pairs[rows, 1])
    vectors = as_word.weight.get_value()
    return vectors - vectors.mean(axis=0)


def similarities(vectors):
    """The cosine between each two words. That of a word with itself is left out."""
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, np.nan)
    return cosines


def plot(cosines, words):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 4.5), layout="constrained")
    axes = figure.add_subplot(title="Words that are used alike", facecolor="0.85")
    figure.colorbar(axes.imshow(cosines, cmap="Blues"), label="cosine between their vectors")
    axes.set_xticks(range(len(words)), words, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(words)), words)
    figure.savefig("word_embeddings.png")
    print("saved word_embeddings.png")


def main(size=1000, twins=100, units=48, window=2, steps=5000):
    """Returns, for each method, the share of the twinned words whose nearest word is their twin."""
    nn.seed(0)
    rng, text = np.random.default_rng(0), python_reference()
    words = [word for word, _ in Counter(text).most_common(size)]
    words += [word.upper() for word in words[twins : 2 * twins]]  # the commonest words would be too easy
    numbers = {word: number for number, word in enumerate(words[:size])}
    codes = np.array([numbers[word] for word in text if word in numbers])
    codes[(codes // twins == 1) & (rng.random(len(codes)) < 0.5)] += size - twins
    pairs = np.vstack([np.c_[codes, np.roll(codes, shift)] for shift in range(-window, window + 1) if shift])

    counts = np.zeros((len(words), len(words)))
    np.add.at(counts, tuple(pairs.T), 1)
    cosines = {"skip-gram": similarities(learn(pairs, len(words), units, steps, rng)), "counts": similarities(counts)}
    shares = {"chance": 1 / (len(words) - 1)}
    for name, table in cosines.items():
        shares[name] = np.mean(np.nanargmax(table[size:], axis=1) == np.arange(twins, 2 * twins))
    for name, share in shares.items():
        print(f"twins found by {name} = {share:.3f}")

    shown = [numbers[word] for word in SHOWN if word in numbers]
    for number in shown[::2]:
        print(f"{words[number]}:", *(words[other] for other in np.argsort(-cosines["skip-gram"][number, :size])[:5]))
    if shown and find_spec("matplotlib"):
        plot(cosines["skip-gram"][np.ix_(shown, shown)], [words[number] for number in shown])
    return shares


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main()
