"""A model's layers as a table."""

from __future__ import annotations

import math
from collections import Counter

from .engine import Engine
from .graph import Node
from .layers import Residual


class Text(str):
    """A string that the prompt and notebooks show as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def parameter_counts(engine: Engine) -> Counter[int]:
    """By node, without running statistics."""
    counts: Counter[int] = Counter()
    for parameter in engine.parameters:
        counts[parameter.node] += math.prod(parameter.shape) * parameter.trainable
    return counts


def label(node: Node) -> str:
    return "Residual (sum)" if isinstance(node.layer, Residual) else repr(node.layer)


def summarize(engine: Engine) -> Text:
    counts = parameter_counts(engine)
    rows = [
        ("Position", "Layer", "Output shape", "Parameters", ""),
        ("", "Input", str(engine.input_shape), "", ""),
    ]
    for index, node in enumerate(engine.graph.nodes):
        count = f"{counts[index]:,}" if counts[index] else ""
        note = "frozen" if count and index < engine.frozen_nodes else ""
        rows.append((node.name, label(node), str(engine.shapes[index + 1]), count, note))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<><", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    rule = "-" * len(lines[0])
    frozen = sum(count for index, count in counts.items() if index < engine.frozen_nodes)
    total = f"{counts.total():,} parameters" + (f" ({frozen:,} frozen)" if frozen else "")
    return Text("\n".join([lines[0], rule, *lines[1:], rule, f"{total}, {engine.dtype}"]))
