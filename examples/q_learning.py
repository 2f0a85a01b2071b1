"""Q-learning finds the way out of a maze, from no more than a reward at the exit.

A network estimates the value Q of each move from each square. It learns from remembered moves, towards the reward plus
the discounted value of the best next move, as judged by a copy of itself that follows slowly.
"""

from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn

MAZE = """
...#.....#E
.#.#.###.#.
.#...#...#.
.#####.###.
...#...#...
##.#.###.#.
.....#...#.
.#.#...#...
"""
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
DISCOUNT, PATIENCE, WALKERS = 0.9, 50, 32


class Maze:
    """Numbers the open squares. `after[square, move]` is where a move leads: nowhere, if it meets a wall."""

    def __init__(self, drawing):
        self.grid = np.array([list(row) for row in drawing.split()])
        self.places = np.argwhere(self.grid != "#")
        numbers = {tuple(place): n for n, place in enumerate(self.places)}
        self.after = np.array([[numbers.get(tuple(place + move), n) for move in MOVES] for place, n in numbers.items()])
        self.size, self.exit = len(numbers), numbers[tuple(np.argwhere(self.grid == "E")[0])]

    def steps_out(self, policy):
        """How long the policy takes from each square, up to `PATIENCE`."""
        squares, steps = np.arange(self.size), np.zeros(self.size)
        for _ in range(PATIENCE):
            steps += squares != self.exit
            squares = np.where(squares == self.exit, squares, self.after[squares, policy(squares)])
        return steps

    def fewest_steps(self):
        steps = np.full(self.size, np.inf)
        for _ in range(self.size):
            steps[self.exit] = 0
            steps = np.minimum(steps, 1 + steps[self.after].min(axis=1))
        return steps


def learn(maze, units, steps, rng):
    """Returns a function from squares to the value of each move."""
    network, follower = (
        nn.Sequential([nn.Embedding(maze.size, units), nn.Dense(units, "relu"), nn.Dense(len(MOVES))], input_shape=[])
        for _ in range(2)
    )
    square, move, landing = T.lvectors("square", "move", "landing")
    target = T.switch(T.eq(landing, maze.exit), 1, DISCOUNT * follower(landing).max(axis=1))
    loss = T.mean(T.sqr(network(square)[T.arange(move.shape[0]), move] - target))
    following = {slow: 0.9 * slow + 0.1 * fast for slow, fast in zip(follower.parameters, network.parameters)}
    updates = nn.adam(loss, network.parameters, nn.schedules.cosine(0.003, steps)) + following
    train, values = symdl.function([square, move, landing], updates=updates), symdl.function([square], network(square))

    memory, squares = np.zeros((3, steps * WALKERS), int), rng.integers(maze.size, size=WALKERS)
    for step in range(steps):
        explores = rng.random(WALKERS) > 0.8 * step / steps
        moves = np.where(explores, rng.integers(len(MOVES), size=WALKERS), values(squares).argmax(axis=1))
        landings, filled = maze.after[squares, moves], (step + 1) * WALKERS
        memory[:, filled - WALKERS : filled] = squares, moves, landings
        train(*memory[:, rng.integers(filled, size=128)])
        squares = np.where(landings == maze.exit, rng.integers(maze.size, size=WALKERS), landings)
    return values


def plot(maze, q):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.add_subplot(title="The best move from each square", xticks=[], yticks=[], facecolor="0.2")
    picture, is_inside = np.full(maze.grid.shape, np.nan), np.arange(maze.size) != maze.exit
    picture[*maze.places.T] = np.where(is_inside, q.max(axis=1), 1)
    figure.colorbar(axes.imshow(picture, cmap="YlGn", vmin=0, vmax=1.2), label="its value, Q", ticks=[0, 0.5, 1])
    (rows, columns), (down, right) = maze.places[is_inside].T, MOVES[q.argmax(axis=1)][is_inside].T
    axes.quiver(columns, rows, right, -down, pivot="middle", scale=22)
    axes.text(*maze.places[maze.exit][::-1], "exit", ha="center", va="center", color="white")
    figure.savefig("q_learning.png")
    print("saved q_learning.png")


def main(drawing=MAZE, units=32, steps=4000):
    """Returns the mean number of steps to the exit, over all starting squares, for each way of choosing moves."""
    nn.seed(0)
    maze, rng = Maze(drawing), np.random.default_rng(0)
    q = learn(maze, units, steps, rng)(np.arange(maze.size))
    means = {
        "learned": maze.steps_out(lambda squares: q[squares].argmax(axis=1)).mean(),
        "random": maze.steps_out(lambda squares: rng.integers(len(MOVES), size=len(squares))).mean(),
        "fewest": maze.fewest_steps().mean(),
    }
    print(f"a walk is given up after {PATIENCE} steps")
    for name, mean in means.items():
        print(f"{name} steps = {mean:.2f}")
    if find_spec("matplotlib"):
        plot(maze, q)
    return means


if __name__ == "__main__":
    main()
