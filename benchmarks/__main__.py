"""Time fastnn beside the peers that are installed, and check that all compute the same thing."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib import metadata
from itertools import groupby
from pathlib import Path

from benchmarks import table, tasks, timing
from benchmarks.libraries import CACHE, PACKAGES, TITLES, is_installed
from benchmarks.results import Run
from benchmarks.runner import FULL, QUICK, Runner
from benchmarks.workloads import Workload, catalogue, gpu_catalogue

_JSON = "results.json"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a group, workload or group/workload; * matches")
    add("--list", action="store_true", help="show the chosen workloads and stop")
    add("--libraries", type=_libraries, metavar="A,B", help=f"some of {','.join(TITLES)}")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="cuda has workloads of its own")
    add("--threads", type=int, metavar="N", help="hold every library to N threads on N CPUs")
    add("--quick", action="store_true", help="shorter timings; without a NAME, a few workloads")
    add("--peers-from", type=Path, metavar="FILE", help="take the peers from an earlier JSON file")
    add("--output", type=Path, default=Path("results"), metavar="FOLDER", help="default: results")
    add("--no-chart", action="store_true", help="leave out the chart, which needs Matplotlib")
    return parser


def _libraries(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in TITLES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(TITLES)}")
    return names


def _select(names: Sequence[str], quick: bool, device: str) -> list[Workload]:
    def matches(workload: Workload, name: str) -> bool:
        labels = workload.group, workload.name, f"{workload.group}/{workload.name}"
        return any(fnmatchcase(label, name) for label in labels)

    chosen = catalogue() if device == "cpu" else list(gpu_catalogue())
    for name in names:
        if not any(matches(workload, name) for workload in chosen):
            raise ValueError(f"no group or workload matches {name!r}; --list shows them")
    if names:
        chosen = [one for one in chosen if any(matches(one, name) for name in names)]
    elif quick:
        groups = (list(group) for _, group in groupby(chosen, lambda one: one.group))
        chosen = [one for group in groups for one in group[:: max(3, len(group) // 4)]]
    return list(map(_uncompiled, chosen)) if quick else chosen


def _uncompiled(workload: Workload) -> Workload:
    def plain(task: tasks.Task) -> tasks.Task:
        if isinstance(task, tasks.OnGpu):
            return replace(task, task=plain(task.task))
        return replace(task, compilable=False) if isinstance(task, tasks.Train) else task

    return replace(workload, task=plain(workload.task))


def _hold_to(threads: int) -> None:
    """Workers inherit both limits. JAX has no setting and goes by the affinity."""
    cpus = sorted(os.sched_getaffinity(0))
    if not 1 <= threads <= len(cpus):
        raise ValueError(f"--threads must be from 1 to {len(cpus)}, got {threads}")
    os.sched_setaffinity(0, cpus[:threads])
    os.environ["OMP_NUM_THREADS"] = str(threads)


def _read_earlier(path: Path, output: Path, cpus: int) -> Run:
    if path.resolve() == (output / _JSON).resolve():
        raise ValueError(f"this run would overwrite {path}; copy it, or choose another --output")
    try:
        earlier = Run.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not the JSON file of a run: {error!r}") from error
    if earlier.machine["cpus"] != cpus:
        raise ValueError(f"{path} was measured on {earlier.machine['cpus']} CPUs, not {cpus}")
    return earlier


def _machine() -> dict[str, str | int]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
    }


def _measure(run: Run, runner: Runner, workloads: list[Workload], output: Path) -> None:
    """Print and save each row as it comes, so that an interrupted run loses nothing."""
    with (output / "results.md").open("w", buffering=1, encoding="utf-8") as report:

        def show(lines: Iterable[str]) -> None:
            for line in lines:
                print(line, flush=True)
                print(line, file=report)

        show(table.preamble(run))
        for workload in workloads:
            row = runner.measure(workload)
            if row.entries or row.faults:
                if row.group not in run.groups():
                    show(table.heading(row.group))
                run.rows.append(row)
                run.save(output / _JSON)
                show([table.line(run, row)])
        show(table.summary(run))


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    try:
        workloads = _select(options.names, options.quick, options.device)
        if options.threads is not None:
            _hold_to(options.threads)
        machine = _machine() | {"quick": options.quick}
        earlier = None
        if options.peers_from:
            earlier = _read_earlier(options.peers_from, options.output, machine["cpus"])
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for group, members in groupby(workloads, lambda one: one.group):
            print(f"{group}: {' '.join(one.name for one in members)}")
        return 0

    if lacking := {need for one in workloads for need in one.task.needs if not is_installed(need)}:
        print(
            f"Leaving out the workloads that need {' or '.join(sorted(lacking))}", file=sys.stderr
        )
        workloads = [one for one in workloads if lacking.isdisjoint(one.task.needs)]

    wanted = options.libraries or (["fastnn"] if earlier else list(TITLES))
    libraries = [name for name in wanted if is_installed(name)]
    run = Run(machine, versions={}, missing=[name for name in wanted if name not in libraries])
    if earlier:
        run.versions, run.peers_from = dict(earlier.versions), str(options.peers_from)
    packages = {name: PACKAGES.get(name, name) for name in libraries if name != "fastnn"}
    run.versions |= {name: metadata.version(package) for name, package in packages.items()}

    CACHE.mkdir(exist_ok=True)
    options.output.mkdir(parents=True, exist_ok=True)
    picture = options.output / "results.png"
    picture.unlink(missing_ok=True)  # an older run's would not match the new table beside it
    effort = QUICK if options.quick else FULL
    with Runner(libraries, effort, earlier.rows if earlier else ()) as runner:
        if "fastnn" in libraries:
            run.versions["fastnn"], facts = runner.worker("fastnn").call(timing.describe_fastnn)
            run.machine |= facts
            if options.device == "cuda":
                run.machine["gpu"] = runner.worker("fastnn").call(timing.describe_gpu)
        _measure(run, runner, workloads, options.output)

    if run.means() and not options.no_chart:
        from benchmarks import chart  # Matplotlib takes longer to import than many a run

        chart.draw(run).savefig(picture)
    print(f"\nSaved in {options.output}")
    return 1 if any(row.faults for row in run.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
