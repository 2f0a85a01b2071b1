"""The examples on sequences and on games learn, at small sizes. On a GPU they get the CPU's results, at tiny ones."""

import runpy
import sys

import numpy as np
import pytest

from tests.support.example_programs import EXAMPLES, example, is_png

RHYME = "the cat sat on the mat, and the rat ran to the hat. "
CORNER = "..E .#. ..."


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def learned(configure):
    def run(name, floatX="float32", **sizes):
        configure(floatX=floatX)
        results = example(name)["main"](**sizes)
        assert is_png(f"{name}.png")
        return results

    return run


@pytest.mark.slow
@pytest.mark.cpu_only
def test_word_vectors_find_a_words_other_spelling(learned):
    shares = learned("word_embeddings", size=400, twins=50, units=32, steps=1500)
    assert shares["skip-gram"] > 0.4 > 100 * shares["chance"]


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize(("cell", "floatX"), [("rnn", "float64"), ("gru", "float32")])
def test_character_model_recites_what_trigrams_cannot(learned, cell, floatX):
    results = learned("character_model", floatX, text=RHYME * 140, cell=cell, units=48, window=40, epochs=40)
    assert results[cell] < results["trigram"] / 2
    assert RHYME in results["sample"]


@pytest.mark.slow
@pytest.mark.cpu_only
def test_character_model_takes_a_file(tmp_path, monkeypatch, configure, capsys):
    def run(text):
        (tmp_path / "own.txt").write_text(text, encoding="utf-8")
        runpy.run_path(str(EXAMPLES / "character_model.py"), run_name="__main__")

    configure(floatX="float32")  # so that what the script sets is undone
    monkeypatch.setattr(sys, "argv", ["character_model.py", "own.txt", "--epochs", "60"])
    run("þrír ísbirnir " * 165)
    assert "þrír ísbirnir " * 5 in capsys.readouterr().out
    with pytest.raises(SystemExit, match="has 5 characters, and needs at least 650"):
        run("short")


@pytest.mark.slow
@pytest.mark.cpu_only
def test_ctc_reads_strips_of_different_lengths(learned):
    shares = learned("bidirectional_ctc", units=16, count=2048, test_count=256, epochs=12)
    assert shares["bidirectional"] > 0.85 and shares["one column"] < 0.5


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_echo_state_network_beats_a_linear_forecast(learned, floatX):
    errors = learned("echo_state_network", floatX, units=100, training_steps=2000, test_steps=500, horizon=20)
    assert errors["echo state"] < min(0.1, errors["linear"] / 3)


@pytest.mark.slow
@pytest.mark.cpu_only
def test_clockwork_rnn_remembers_more_than_a_plain_one(learned):
    errors = learned("clockwork_rnn", "float64", module_units=4, steps=1000)
    assert errors["clockwork"] < min(0.05, errors["plain"] / 4)


@pytest.mark.slow
@pytest.mark.cpu_only
def test_attention_rewrites_dates(learned):
    shares = learned("attention", steps=700, count=3000, test_count=200)
    assert shares["attention"] > 0.8 and shares["uniform"] < 0.2


@pytest.mark.slow
@pytest.mark.cpu_only
def test_q_learning_finds_the_shortest_ways(learned):
    means = learned("q_learning", "float64")
    assert means["fewest"] <= means["learned"] < 1.2 * means["fewest"] < means["random"] / 2


def test_the_mazes_shortest_ways_are_those_counted_by_hand():
    assert example("q_learning")["Maze"](CORNER).fewest_steps().tolist() == [2, 1, 0, 3, 1, 4, 3, 2]


@pytest.mark.slow
@pytest.mark.cpu_only
def test_self_play_learns_to_hold_a_perfect_player(learned):
    results = learned("self_play", rounds=10, games=60)
    before, after = results["untrained"], results["trained"]
    assert after["policy alone", "random"][0] < 0.04 < 0.15 < before["policy alone", "random"][0]
    assert after["policy alone", "perfect"][0] < 0.3 < 0.6 < before["policy alone", "perfect"][0]
    assert after["with search", "perfect"][0] < before["with search", "perfect"][0] / 2


def test_self_plays_judges_know_the_game():
    game = example("self_play")
    options, perfect_moves, chances = game["options"], game["perfect_moves"], game["chances"]
    assert game["minimax"](game["EMPTY"]) == 0
    assert game["minimax"].cache_info().currsize == 5478  # the known number of positions
    assert chances(lambda board: perfect_moves(board)[0], perfect_moves).tolist() == [0, 1, 0]
    lost, _, won = chances(lambda board: perfect_moves(board)[0], options)
    assert lost == 0 and won > 0.8


TINY = {
    "word_embeddings": {"size": 60, "twins": 20, "units": 4, "steps": 2},
    "character_model": {"text": RHYME, "units": 4, "window": 4, "epochs": 2, "sample_length": 8},
    "bidirectional_ctc": {"units": 2, "most_digits": 2, "count": 32, "test_count": 8, "epochs": 1},
    "echo_state_network": {"units": 8, "training_steps": 50, "test_steps": 20, "horizon": 5},
    "clockwork_rnn": {"length": 12, "modules": 3, "module_units": 2, "steps": 3},
    "attention": {"units": 4, "steps": 2, "count": 32, "test_count": 4},
    "q_learning": {"drawing": CORNER, "units": 4, "steps": 5},
    "self_play": {"units": 8, "rounds": 1, "games": 2, "simulations": 3, "steps": 2},
}
TOO_LONG_TO_SIMULATE = ["bidirectional_ctc", "attention"]


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    "name", [name if name in TOO_LONG_TO_SIMULATE else pytest.param(name, marks=pytest.mark.simulated) for name in TINY]
)
def test_gpu_agrees_with_cpu(name, configure):
    """So short a run scores nothing, so this compares the numbers that it would draw, and not only its scores."""

    def numbers():
        main, drawn = example(name)["main"], []
        main.__globals__["plot"] = lambda *arguments: drawn.extend(arguments)
        return leaves([main(**TINY[name]), drawn])

    configure(floatX="float64")
    found = numbers()
    configure(device="cpu")
    assert found == pytest.approx(numbers(), rel=1e-5, abs=1e-8, nan_ok=True)


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)]
    if isinstance(value, str):
        return list(value.encode())
    return np.ravel(value).tolist() if isinstance(value, np.ndarray | float) else []
