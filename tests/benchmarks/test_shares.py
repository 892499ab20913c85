"""The plans of the benchmark's networks suit a machine with many cores."""

import re

import pytest

from benchmarks.libraries.with_fastnn import build_model
from benchmarks.networks import STANDARD


@pytest.mark.parametrize("name", STANDARD)
def test_sixteen_threads_get_even_shares_or_fewer_are_used(name):
    network, _, batch = STANDARD[name]
    plan = build_model(network)._engine.network.describe_plan(batch, True, 16)
    threads, even = map(int, re.match(r"(\d+) threads, (\d+)% even", plan).groups())
    assert threads == 16 or name == "tabular"
    assert even >= 80, plan
