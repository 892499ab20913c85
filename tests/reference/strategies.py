"""Hypothesis strategies for the geometry of convolutions and pooling."""

from hypothesis import strategies as st

from .kernels import Windows


def per_axis(axes, low, high):
    return st.tuples(*[st.integers(low, high)] * axes)


def paddings(limits):
    """Every spelling, with at most `limits` cells on a side of each axis."""
    sides = [st.integers(0, limit) for limit in limits]
    return st.one_of(
        st.tuples(*(st.tuples(side, side) for side in sides)),
        st.tuples(*sides),
        st.integers(0, min(limits)),
        st.sampled_from(["same", "valid", *["causal"] * (len(limits) == 1)]),
    )


@st.composite
def map_sizes(draw, kernel, **geometry):
    """Sizes that give at least one output."""
    sizes = draw(per_axis(len(kernel), 1, 12 if len(kernel) == 2 else 40))
    while min(Windows(sizes, kernel, **geometry).output_sizes) < 1:
        sizes = tuple(size + 1 for size in sizes)
    return sizes


@st.composite
def convolutions(draw, axes):
    """(the shape of one input, output channels, kernel size, options)"""
    kernel = draw(per_axis(axes, 1, 5 if axes == 2 else 9))
    geometry = {
        "stride": draw(per_axis(axes, 1, 4)),
        "dilation": draw(per_axis(axes, 1, 3)),
        "padding": draw(paddings([size + 1 for size in kernel])),
    }
    groups = draw(st.sampled_from([1, 1, 2, 3, 9]))
    inputs, outputs = (groups * draw(st.integers(1, 20 // groups)) for _ in range(2))
    shape = (*draw(map_sizes(kernel, **geometry)), inputs)
    return shape, outputs, kernel, {**geometry, "groups": groups}


@st.composite
def poolings(draw, axes):
    """(the shape of one input, kernel size, stride, padding)"""
    kernel = draw(per_axis(axes, 1, 5))
    stride = draw(st.none() | per_axis(axes, 1, 6))
    padding = draw(paddings([size - 1 for size in kernel]))
    sizes = draw(map_sizes(kernel, stride=stride or kernel, padding=padding))
    return (*sizes, draw(st.integers(1, 20))), kernel, stride, padding
