import numpy as np
import pytest
from convolution_checks import check_convolution
from hypothesis import given, settings
from hypothesis import strategies as st
from pooling_checks import check_pooling, every_pooling

from reference import strategies

pytestmark = pytest.mark.parametrize("axes", [1, 2])
DTYPES = st.sampled_from(["float32", "float64"])


@settings(max_examples=150)
@given(data=st.data(), rows=st.integers(1, 4), dtype=DTYPES)
def test_convolution(axes, data, rows, dtype):
    shape, channels, kernel, options = data.draw(strategies.convolutions(axes))
    check_convolution(np.random.default_rng(0), dtype, (rows, *shape), channels, kernel, **options)


@every_pooling
@settings(max_examples=50)
@given(data=st.data(), rows=st.integers(1, 4), dtype=DTYPES)
def test_pooling(axes, kind, data, rows, dtype):
    shape, *window = data.draw(strategies.poolings(axes))
    check_pooling(np.random.default_rng(0), dtype, kind, (rows, *shape), *window)
