"""Policy and value networks learn noughts and crosses by playing themselves, in the manner of AlphaGo Zero.

A tree search tries the moves that the policy likes, and judges new positions by the value. Then the policy learns how
often the search visited each move, and the value learns who won. A random player and a perfect one only judge it.

A board is nine numbers: 1 for the player to move, -1 for the other, and 0 for an empty square.
"""

from functools import cache
from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn

EMPTY = (0,) * 9
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
SQUARES = np.arange(9).reshape(3, 3)
SYMMETRIES = [np.rot90(squares, turns).ravel() for squares in (SQUARES, SQUARES.T) for turns in range(4)]


@cache
def options(board):
    """For each legal move, the board that the other player then sees."""
    return {move: tuple(-1 if n == move else -board[n] for n in range(9)) for move in range(9) if not board[move]}


@cache
def outcome(board):
    """For the player to move: -1 if the game is lost, 0 if it is drawn, and None if it goes on."""
    return -1 if any(all(board[n] == -1 for n in line) for line in LINES) else None if 0 in board else 0


@cache
def minimax(board):
    return max(-minimax(after) for after in options(board).values()) if outcome(board) is None else outcome(board)


def perfect_moves(board):
    return [move for move, after in options(board).items() if -minimax(after) == minimax(board)]


def networks(units):
    """Returns functions that judge a board and that train on a batch. The two networks share their first layers."""
    trunk = nn.Sequential([nn.Dense(units, "relu"), nn.Dense(units, "relu")], input_shape=[18])
    policy_head, value_head = nn.Dense(9, input_shape=[units]), nn.Dense(1, "tanh", input_shape=[units])
    boards, visits, results = T.matrix("boards"), T.matrix("visits"), T.vector("results")
    features = trunk(T.concatenate([boards > 0, boards < 0], axis=1))
    policy, value = T.nnet.softmax(policy_head(features) - 30 * abs(boards)), value_head(features)[:, 0]
    loss = T.mean(nn.losses.cross_entropy(policy, visits) + T.sqr(value - results))
    updates = nn.adam(loss, trunk.parameters + policy_head.parameters + value_head.parameters, 0.003, weight_decay=1e-4)
    predict = symdl.function([boards], [policy, value], allow_input_downcast=True)
    train = symdl.function([boards, visits, results], updates=updates, allow_input_downcast=True)
    return lambda board: [batch[0].tolist() for batch in predict([board])], train


def search(root, judge, simulations, noise=None):
    """The share of visits that each move gets. `noise` makes it try moves that the policy has given up on."""
    tree = {}

    def visit(board):
        """Goes down to a new or final position, and returns its value for the player to move here."""
        if outcome(board) is not None:
            return outcome(board)
        if board not in tree:
            priors, value = judge(board)
            if board == root and noise is not None:
                priors = (0.6 * np.array(priors) + 0.4 * noise).tolist()
            tree[board] = priors, [0] * 9, [0] * 9
            return value
        priors, counts, totals = tree[board]
        curiosity = 2 * (1 + sum(counts)) ** 0.5
        move = max(options(board), key=lambda m: (totals[m] + curiosity * priors[m]) / (1 + counts[m]))
        value = -visit(options(board)[move])
        counts[move] += 1
        totals[move] += value
        return value

    for _ in range(1 + simulations):
        visit(root)
    return np.array(tree[root][1]) / simulations


def play_itself(judge, simulations, rng):
    """Each position of one game, with the search's visits and the result for the player to move."""
    board, seen = EMPTY, []
    while outcome(board) is None:
        visits = search(board, judge, simulations, rng.dirichlet([0.5] * 9))
        seen.append((board, visits))
        board = options(board)[rng.choice(9, p=visits)]
    return [(*position, outcome(board) * (-1) ** (len(seen) - turn)) for turn, position in enumerate(seen)]


def chances(player, opponents_moves):
    """Of a loss, a draw and a win, over all games. Each side starts half, and the opponent picks at random."""

    @cache
    def onwards(board, is_own_turn):
        if outcome(board) is not None:
            return np.eye(3)[1 + (outcome(board) if is_own_turn else -outcome(board))]
        moves = [player(board)] if is_own_turn else opponents_moves(board)
        return sum(onwards(options(board)[move], not is_own_turn) for move in moves) / len(moves)

    return (onwards(EMPTY, True) + onwards(EMPTY, False)) / 2


def assess(judge, simulations):
    players = {
        "policy alone": lambda board: max(options(board), key=judge(board)[0].__getitem__),
        "with search": cache(lambda board: search(board, judge, simulations).argmax()),
    }
    opponents = {"random": options, "perfect": perfect_moves}
    return {(own, other): chances(players[own], opponents[other]) for own in players for other in opponents}


def plot(history, games):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = dict(zip(["random", "perfect"], figure.subplots(1, 2, sharey=True)))
    for own, other in history[0]:
        panels[other].plot(games * np.arange(len(history)), [100 * row[own, other][0] for row in history], label=own)
        panels[other].set(title=f"Against a {other} player", xlabel="games of self-play")
    panels["random"].set_ylabel("games lost, %")
    panels["perfect"].legend()
    figure.savefig("self_play.png")
    print("saved self_play.png")


def main(units=128, rounds=30, games=80, simulations=30, steps=150):
    """Returns the chances of each result, before and after, for each way of playing against each opponent."""
    nn.seed(0)
    rng, (network, train) = np.random.default_rng(0), networks(units)
    judge, memory = cache(network), []
    history = [assess(judge, simulations)]
    for _ in range(rounds):
        memory += [position for _ in range(games) for position in play_itself(judge, simulations, rng)]
        boards, visits, results = map(np.array, zip(*memory[-5000:]))
        for step, rows in enumerate(rng.integers(len(boards), size=(steps, 128))):
            turned = np.ix_(rows, SYMMETRIES[step % 8])
            train(boards[turned], visits[turned], results[rows])
        judge.cache_clear()
        history.append(assess(judge, simulations))
    print(f"{'% lost, drawn, won':31}{'untrained':>18}{'trained':>22}")
    for own, other in history[0]:
        before, after = ("".join(f"{100 * share:6.1f}" for share in history[n][own, other]) for n in (0, -1))
        print(f"{f'{own} against {other}':31}{before}    {after}")
    if find_spec("matplotlib"):
        plot(history, games)
    return {"untrained": history[0], "trained": history[-1]}


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main()
