"""Pictures of a model: neurons and edges for a small dense net, blocks with shapes otherwise."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .arrays import Array
from .engine import Engine
from .layers import Dense, Layer, Permute, Residual
from .layers.activations import Activation
from .layers.linear import Linear
from .summary import label, parameter_counts
from .svg import INK, Canvas, Svg, text_width

_MAX_NEURONS = 20  # in one layer
_MAX_DENSE_LAYERS = 8
_MARGIN = 20
_GREY = "#66727f"
_POSITIVE, _NEGATIVE = "#2b6cb0", "#dd6b20"
_LINEAR_FILL, _ACTIVATION_FILL, _OTHER_FILL = "#d6e6f7", "#fdebd3", "#eef1f4"


def draw(
    engine: Engine, input_names: Iterable[object] | None, output_names: Iterable[object] | None
) -> Svg:
    given_inputs = engine.state.columns if input_names is None else input_names
    inputs = _names("input_names", given_inputs, engine.input_shape[-1])
    outputs = _names("output_names", output_names, engine.shapes[-1][-1])
    layers = engine.graph.layers
    small_and_dense = (
        all(len(shape) == 1 and shape[0] <= _MAX_NEURONS for shape in engine.shapes)
        and 0 < sum(isinstance(layer, Dense) for layer in layers) <= _MAX_DENSE_LAYERS
        and not any(isinstance(layer, (Residual, Permute)) for layer in layers)
    )
    return _neurons(engine, inputs, outputs) if small_and_dense else _blocks(engine)


def _names(argument: str, given: Iterable[object] | None, count: int) -> list[str]:
    if given is None:
        return []
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != count:
        raise ValueError(f"{argument} has {len(names)} names, expected {count}")
    return names


def _neurons(engine: Engine, inputs: list[str], outputs: list[str]) -> Svg:
    """A column of neurons for the input and for each dense layer, captioned with what follows."""
    radius, row_gap, column_gap, line_gap = 10, 30, 150, 17
    weights = engine.read()
    matrices, sizes, captions = [], [engine.input_shape[0]], [["Input"]]
    for position, layer in enumerate(engine.graph.layers):
        if isinstance(layer, Dense):
            matrices.append(weights[f"{position}.weight"])
            sizes.append(layer.units)
            captions.append([f"Dense({layer.units})"])
        else:
            captions[-1].append(type(layer).__name__)

    left, right = (_MARGIN + 30 + max(map(text_width, n), default=0) for n in (inputs, outputs))
    tallest = row_gap * max(sizes)
    xs = left + column_gap * np.arange(len(sizes), dtype=float)
    ys = [_MARGIN + tallest / 2 + row_gap * (np.arange(size) - (size - 1) / 2) for size in sizes]

    canvas = Canvas()
    for column, matrix in enumerate(matrices):
        _edges(canvas, matrix, xs[column : column + 2], ys[column], ys[column + 1])
    for column, (x, caption) in enumerate(zip(xs, captions, strict=True)):
        for y in ys[column]:
            fill = _LINEAR_FILL if column else _OTHER_FILL
            canvas.add("circle", cx=x, cy=y, r=radius, fill=fill, stroke=INK)
        for line, words in enumerate(caption):
            y = _MARGIN + tallest + line_gap * (line + 1)
            canvas.text(x, y, words, fill=_GREY if line else INK)
    for name, y in zip(inputs, ys[0], strict=False):
        canvas.text(xs[0] - radius - 8, y, name, "end")
    for name, y in zip(outputs, ys[-1], strict=False):
        canvas.text(xs[-1] + radius + 8, y, name, "start")

    bottom = _MARGIN + tallest + line_gap * (max(map(len, captions)) + 1.5)
    middle = (xs[0] + xs[-1]) / 2
    canvas.text(middle - 8, bottom, "positive weight", "end", _POSITIVE)
    canvas.text(middle + 8, bottom, "negative weight", "start", _NEGATIVE)
    return canvas.finish(xs[-1] + right, bottom + _MARGIN)


def _edges(canvas: Canvas, matrix: Array, xs: Array, sources: Array, targets: Array) -> None:
    """Colour gives a weight's sign; width and depth give its size within the layer."""
    strengths = np.abs(matrix, dtype=float) / (float(np.abs(matrix).max()) or 1)
    for (target, source), strength in np.ndenumerate(strengths):
        canvas.add(
            "line",
            x1=xs[0],
            y1=float(sources[source]),
            x2=xs[1],
            y2=float(targets[target]),
            stroke=_POSITIVE if matrix[target, source] >= 0 else _NEGATIVE,
            stroke_width=0.4 + 1.6 * strength,
            stroke_opacity=0.15 + 0.65 * strength,
        )


def _fill(layer: Layer) -> str:
    if isinstance(layer, Linear):
        return _LINEAR_FILL
    return _ACTIVATION_FILL if isinstance(layer, Activation) else _OTHER_FILL


def _blocks(engine: Engine) -> Svg:
    """A block for each value, top to bottom. Connections that skip blocks run down the left."""
    height, pitch, padding, lane_gap = 28, 42, 12, 14
    nodes, counts = engine.graph.nodes, parameter_counts(engine)
    names = ["", *(node.name for node in nodes)]
    titles = ["Input", *map(label, nodes)]
    fills = ["white", *(_fill(node.layer) for node in nodes)]
    shapes = [" \u00d7 ".join(map(str, shape)) for shape in engine.shapes]
    notes = ["", *(f"{counts[i]:,} parameters" if counts[i] else "" for i in range(len(nodes)))]
    links = [(source, value) for value, node in enumerate(nodes, 1) for source in node.inputs]
    lanes = _lanes([(source, value) for source, value in links if value - source > 1])

    name_width, title_width, shape_width, note_width = (
        max(map(text_width, column)) + padding for column in (names, titles, shapes, notes)
    )
    left = _MARGIN + lane_gap * max(lanes.values(), default=0)
    width = padding + name_width + title_width + shape_width
    middles = [_MARGIN + height / 2 + pitch * value for value in range(len(titles))]

    canvas = Canvas()
    for source, value in links:
        start, end = middles[source], middles[value]
        if lane := lanes.get((source, value)):
            x, start, end = left - lane_gap * lane - 4, start + 5, end - 5
            route, tip = f"M{left} {start}H{x}V{end}H{left - 5}", f"M{left} {end}l-7 -4v8z"
        else:
            x, end = round(left + width / 2), end - height / 2
            route, tip = f"M{x} {start}V{end - 5}", f"M{x} {end}l-4 -7h8z"
        canvas.add("path", d=route, fill="none", stroke=_GREY)
        canvas.add("path", d=tip, fill=_GREY)
    for value, y in enumerate(middles):
        box = {"x": left, "y": y - height / 2, "width": width, "height": height, "rx": 5}
        canvas.add("rect", "", **box, fill=fills[value], stroke=_GREY)
        canvas.text(left + padding, y, names[value], "start", _GREY)
        canvas.text(left + padding + name_width, y, titles[value], "start")
        canvas.text(left + width - padding, y, shapes[value], "end")
        canvas.text(left + width + padding, y, notes[value], "start", _GREY)
    return canvas.finish(left + width + note_width + _MARGIN, middles[-1] + height / 2 + _MARGIN)


def _lanes(skips: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """A lane, from 1 outward, for each skipping link, so that none run on top of another."""
    lanes: dict[tuple[int, int], int] = {}
    for start, end in sorted(skips, key=lambda skip: skip[1] - skip[0]):
        taken = {lane for (first, last), lane in lanes.items() if first < end and start < last}
        lanes[start, end] = min(set(range(1, len(taken) + 2)) - taken)
    return lanes
