"""The report as Markdown, a line at a time, aligned so that it reads well in a terminal too."""

from collections.abc import Iterator

from benchmarks.libraries import TITLES
from benchmarks.results import Entry, Row, Run

_COLUMNS = {"Workload": -24, "Ratio": 7, "fastnn": 9, "Peak": 5, "Best other": 10, "Which": -30}
_SCALES = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "bytes": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")),
}


def describe_machine(run: Run) -> str:
    machine = run.machine
    text = f"{machine['processor']}, {machine['cpus']} CPUs"
    if "gpu" in machine:
        text = f"{machine['gpu']}, with {text}"
    elif "peak_gflops" in machine:
        text += "; fastnn: {instruction_set}, {threads} threads, ".format(**machine)
        text += f"FMA peak {machine['peak_gflops']:.0f} GFLOP/s"
    return text + ("; quick run" if machine["quick"] else "")


def preamble(run: Run) -> Iterator[str]:
    yield f"- {describe_machine(run)}"
    yield "- " + ", ".join(f"{TITLES[name]} {version}" for name, version in run.versions.items())
    if run.missing:
        yield "- Not installed: " + ", ".join(TITLES[name] for name in run.missing)
    if run.peers_from:
        yield f"- Values marked * were not measured in this run: they come from {run.peers_from}"
    yield "- Ratio is the best other time or memory over fastnn's. Training is per step."


def heading(group: str) -> Iterator[str]:
    yield f"\n## {group}\n"
    yield _line(*_COLUMNS, "The rest")
    rules = (
        ":" + "-" * (-size - 1) if size < 0 else "-" * (size - 1) + ":"
        for size in _COLUMNS.values()
    )
    yield _line(*rules, ":-------")


def line(run: Run, row: Row) -> str:
    ours, rival, share = row.entries.get("fastnn"), row.entries.get(row.rival), run.peak_share(row)
    rest = [
        f"{TITLES[name]} {_amount(entry, row.unit)}"
        for name, entry in sorted(row.entries.items(), key=lambda item: item[1].value)
        if name not in ("fastnn", row.rival)
    ]
    return _line(
        row.name,
        "FAULT" if row.faults else f"{row.ratio:.2f}" if row.ratio else "",
        _amount(ours, row.unit) if ours else "",
        f"{share:.0%}" if share else "",
        _amount(rival, row.unit) if rival else "",
        f"{TITLES[row.rival]}, {rival.form}" if row.rival in TITLES else row.rival or "",
        ", ".join(rest),
    )


def summary(run: Run) -> Iterator[str]:
    if means := run.means():
        yield "\n## Geometric means\n"
        yield f"| {'Group':16} |  Mean | Lowest | {'Lowest on':24} | Rows with a ratio |"
        yield f"| :{'-' * 15} | ----: | -----: | :{'-' * 23} | :{'-' * 16} |"
    for group, mean in means.items():
        rows = run.groups()[group]
        rated = [row for row in rows if row.ratio]
        worst, count = min(rated, key=lambda row: row.ratio), f"{len(rated)} of {len(rows)}"
        yield f"| {group:16} | {mean:5.2f} | {worst.ratio:6.2f} | {worst.name:24} | {count:17} |"
    if faults := [f"- {row.group} {row.name}: {fault}" for row in run.rows for fault in row.faults]:
        yield "\n## Faults\n"
        yield from faults


def _line(*cells: str) -> str:
    padded = (
        cell.ljust(-size) if size < 0 else cell.rjust(size)
        for cell, size in zip(cells, (*_COLUMNS.values(), 0), strict=True)
    )
    return f"| {' | '.join(padded)} |"


def _amount(entry: Entry, unit: str) -> str:
    value, scales = float(f"{entry.value:.3g}"), _SCALES[unit]
    scale, name = next((pair for pair in scales if value >= pair[0]), scales[-1])
    return f"{value / scale:.3g} {name}{'*' if entry.earlier else ''}"
