"""The ratios as a picture: a panel for each group, a bar for each workload."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import Row, Run
from benchmarks.table import describe_machine

_FASTER, _SLOWER, _AXIS = "#2a7ab0", "#d1603d", "#444444"
_ROWS_PER_COLUMN = 45
_TITLE_ROWS = 2  # the height of a panel's title, in bars


def draw(run: Run) -> Figure:
    means = run.means()
    rated = {group: [row for row in run.groups()[group] if row.ratio] for group in means}
    columns = _pack({group: len(rows) + _TITLE_ROWS for group, rows in rated.items()})
    height = max(sum(column.values()) for column in columns)
    figure = Figure((max(4.2 * len(columns), 7), 0.19 * height + 1.1), dpi=130, layout="tight")
    source = f"\npeers' times from an earlier run: {run.peers_from}" if run.peers_from else ""
    figure.suptitle(
        f"Fastest peer's time over fastnn's\n{describe_machine(run)}{source}",
        fontsize=10,
        parse_math=False,
    )

    for axes, column in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        top = 0
        for group, size in column.items():
            _panel(axes, top, group, rated[group], means[group])
            top += size
        _frame(axes, height, [row.ratio for group in column for row in rated[group]])
    return figure


def _pack(sizes: dict[str, int]) -> list[dict[str, int]]:
    """Fill columns with whole groups, in order."""
    columns: list[dict[str, int]] = []
    for group, size in sizes.items():
        if not columns or sum(columns[-1].values()) + size > _ROWS_PER_COLUMN:
            columns.append({})
        columns[-1][group] = size
    return columns


def _panel(axes: Axes, top: int, group: str, rows: list[Row], mean: float) -> None:
    margin = {"transform": axes.get_yaxis_transform(), "va": "center", "fontsize": 8}
    axes.text(-0.02, top + 1, group, ha="right", weight="bold", **margin)
    axes.text(0.02, top + 1, f"geometric mean {mean:.2f}", weight="bold", **margin)
    first = top + _TITLE_ROWS
    for y, row in enumerate(rows, first):
        axes.barh(y, row.ratio - 1, 0.72, left=1, color=_FASTER if row.ratio >= 1 else _SLOWER)
        axes.text(-0.02, y, row.name, ha="right", **margin)
        axes.text(max(row.ratio, 1) * 1.05, y, f"{row.ratio:.2f}", va="center", fontsize=7)
    axes.vlines(1, first - 0.5, first + len(rows) - 0.5, color=_AXIS, linewidth=0.8)


def _frame(axes: Axes, height: int, ratios: list[float]) -> None:
    limits = min(0.5, min(ratios) / 1.2), max(2, *ratios) * 1.8
    axes.set_xscale("log")
    low, high = (math.log2(limit) for limit in limits)
    ticks = [2.0**power for power in range(math.ceil(low), math.floor(high) + 1)]
    axes.set_xticks(
        ticks, [f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}" for tick in ticks], fontsize=8
    )
    axes.set(xlim=limits, ylim=(height, 0), yticks=[], axisbelow=True)
    axes.minorticks_off()
    axes.grid(axis="x", color="#e8e8e8")
    axes.spines[["left", "right", "top"]].set_visible(False)
