"""The sizes of sliding windows, which ONNX wants spelled out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape


class Slide(NamedTuple):
    """A window along one axis."""

    kernel: int
    stride: int
    dilation: int

    def reach(self, windows: int) -> int:
        """The cells from the start of the first window to the end of the last."""
        return (windows - 1) * self.stride + self.dilation * (self.kernel - 1) + 1


def halves(excess: int, odd_cell_last: bool = True) -> tuple[int, int]:
    """Padding before and after. A negative `excess` goes after."""
    before = (max(excess, 0) + (not odd_cell_last)) // 2
    return before, excess - before


def paired(pads: Sequence[int]) -> list[tuple[int, int]]:
    """From ONNX's order: all that come before, then all that come after."""
    middle = len(pads) // 2
    return list(zip(pads[:middle], pads[middle:], strict=True))


def _slides(options: Mapping[str, Any], axes: int) -> list[Slide]:
    names = "kernel_size", "stride", "dilation"
    return list(map(Slide, *(np.broadcast_to(options.get(n, 1), axes).tolist() for n in names)))


def _before(padding: Any, axis: int, slide: Slide, excess: int) -> int:
    """The cells before an axis, of the `excess` that keeps its size."""
    if isinstance(padding, str):
        return {"valid": 0, "same": halves(excess)[0], "causal": slide.reach(1) - 1}[padding]
    return int(padding if isinstance(padding, int) else padding[axis][0])


def _attributes(slides: Sequence[Slide], pads: Sequence[tuple[int, int]]) -> dict[str, Any]:
    kernels, strides, dilations = zip(*slides, strict=True)
    befores, afters = zip(*pads, strict=True)
    attributes = {"kernel_shape": kernels, "strides": strides, "pads": befores + afters}
    return attributes | {"dilations": dilations} if max(dilations) > 1 else attributes


def window(options: Mapping[str, Any], sizes: Shape, outputs: Shape) -> dict[str, Any]:
    """The attributes of a convolution or pooling, from its options and its spatial sizes."""
    slides, padding, pads = _slides(options, len(sizes)), options["padding"], []
    for axis, slide in enumerate(slides):
        excess = slide.reach(outputs[axis]) - sizes[axis]
        before = _before(padding, axis, slide, excess)
        # Some runtimes are faster on equal sides, so those stay even if no window gets that far.
        pads.append((before, before if isinstance(padding, int) else max(excess - before, 0)))
    return _attributes(slides, pads)


def transposed_window(
    options: Mapping[str, Any], sizes: Shape, outputs: Shape, weight: Array
) -> tuple[dict[str, Any], Array]:
    """The same, and the weight: it gains taps of zero where output_padding cannot add enough."""
    slides, pads, extra, taps = _slides(options, len(sizes)), [], [], [(0, 0), (0, 0)]
    padding = 0 if options["padding"] == "causal" else options["padding"]
    for axis, slide in enumerate(slides):
        before = _before(padding, axis, slide, slide.reach(1) - slide.stride)
        short = outputs[axis] + before - slide.reach(sizes[axis])
        added = -(-short // slide.dilation) if short >= slide.stride else 0
        short -= added * slide.dilation
        slides[axis] = slide._replace(kernel=slide.kernel + added)
        pads.append((before, max(-short, 0)))
        extra.append(max(short, 0))
        taps.append((0, added))
    return _attributes(slides, pads) | {"output_padding": extra}, np.pad(weight, taps)
