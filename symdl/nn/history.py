"""What `fit` returns."""

from __future__ import annotations

from typing import Any


class History(dict[str, list[float]]):
    """For each of the loss and the metrics, its value in each epoch. Those on validation data start with `val_`."""

    @property
    def history(self) -> History:
        """Where Keras keeps them."""
        return self

    def plot(self, path: Any = None) -> Any:
        """A Matplotlib figure with a panel for each quantity. It is saved if there is a `path`."""
        from matplotlib.figure import Figure

        names = [name for name in self if not name.startswith("val_")]
        figure = Figure(figsize=(4 * max(len(names), 1), 3), layout="constrained")
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(1, len(names), number, xlabel="epoch", title=name)
            for key, role in ((name, "training"), (f"val_{name}", "validation")):
                if key in self:
                    axes.plot(range(1, len(self[key]) + 1), self[key], ".-", label=role)
            axes.locator_params(axis="x", integer=True)
            axes.legend()
        if path is not None:
            figure.savefig(path)
        return figure
