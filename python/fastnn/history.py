"""What `fit` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .extras import requiring

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(dict[str, list[float]]):
    """One list per score, with one value per epoch of this fit.

    Training scores are means over the epoch's steps; "val_" scores are measured after it. Under a
    schedule, "lr" is the rate of the epoch's last step. `kept_epoch` indexes the epoch whose
    weights the model has: -1 for the last, unless early stopping chose.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__({name: [] for name in names})
        self.kept_epoch = -1

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """One panel per score, training beside validation. Saved to `path` if one is given."""
        with requiring("plot", "History.plot"):
            from matplotlib import pyplot
            from matplotlib.ticker import MaxNLocator

        names = [name for name in self if not name.startswith("val_")]
        size = (4 * len(names), 3.2)
        figure, panels = pyplot.subplots(
            1, len(names), figsize=size, layout="constrained", squeeze=False
        )
        for name, panel in zip(names, panels[0], strict=True):
            curves = {"training": self[name], "validation": self.get(f"val_{name}", [])}
            for label, values in curves.items():
                if values:
                    marker = "o" if len(values) <= 30 else ""
                    panel.plot(range(1, len(values) + 1), values, marker=marker, ms=4, label=label)
            shown = curves["training"] + curves["validation"]
            if name in ("loss", "mae") and 0 < 30 * min(shown, default=0) < max(shown):
                panel.set_yscale("log")
            if self.kept_epoch >= 0:
                panel.axvline(self.kept_epoch + 1, color="grey", linestyle=":", label="kept")
            if len(panel.lines) > 1:
                panel.legend(frameon=False)
            panel.set(xlabel="epoch", title=name)
            panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            panel.grid(alpha=0.3)
        if path is not None:
            figure.savefig(path)
            pyplot.close(figure)
        return figure
