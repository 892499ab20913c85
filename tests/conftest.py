"""Markers, fixtures and Hypothesis settings for the whole suite."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("reference")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes gigabytes or minutes; run with `-m slow`")


def pytest_collection_modifyitems(config, items):
    if "slow" not in config.getoption("markexpr"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
