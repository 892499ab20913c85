"""The names of the scores that an epoch reports, and which way each of them improves."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from .arguments import choice

METRICS = ("accuracy", "mae", "r2")
_SCORES = [prefix + name for prefix in ("", "val_") for name in ("loss", *METRICS)]


def metric_names(metrics: Any) -> tuple[str, ...]:
    if type(metrics) is tuple and not metrics:  # every single step comes this way
        return ()
    names = metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    return tuple(dict.fromkeys(choice("each of metrics", name, METRICS) for name in names))


def check_monitor(monitor: Any) -> str | None:
    return None if monitor is None else choice("monitor", monitor, _SCORES)


def monitored(monitor: str | None, scores: Collection[str]) -> str:
    """The score to watch: the one asked for, else the validation loss, else the training loss."""
    if monitor is None:
        return "val_loss" if "val_loss" in scores else "loss"
    if monitor not in scores:
        raise ValueError(
            f"monitor={monitor!r} is not among this fit's scores, {list(scores)}; "
            "add the metric or the validation data that it needs"
        )
    return monitor


def as_cost(name: str, score: float) -> float:
    """The score, signed so that lower is better."""
    return -score if name.endswith(("accuracy", "r2")) else score
