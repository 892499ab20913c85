"""The GPU workloads' forms agree with each other, on a tiny scale.

Beside the stand-in the peers run on the CPU, and PyTorch's steps are called instead of replayed.
"""

from importlib import import_module
from pathlib import Path

import pytest

from on_gpu import is_stand_in

pytestmark = pytest.mark.cuda


def replay_by_calling(step):
    for _ in range(3):
        step()
    return step


@pytest.mark.parametrize("peer", ["torch", "jax"])
@pytest.mark.parametrize("precision", ["full", "tf32"])
def test_each_peer_computes_what_fastnn_does(peer, precision, monkeypatch):
    pytest.importorskip(peer)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks import networks, results, tasks, timing

    if is_stand_in():
        module = import_module(f"benchmarks.libraries.with_{peer}_cuda")
        monkeypatch.setattr(module, "DEVICE", "cpu")
        monkeypatch.setattr(module, "recorded", replay_by_calling, raising=False)
    layers = [networks.conv(4, 3), networks.RELU, networks.AVERAGE, *networks.dense(3)]
    training = tasks.Train(networks.Network((5, 5, 2), layers), 4, networks.CROSS_ENTROPY, rows=12)
    for task in [tasks.Matmul(9, 20, 7), training]:
        job = tasks.OnGpu(task, precision)
        (ours,) = timing.prepare("fastnn", job).values()
        for name, theirs in timing.prepare(peer, job).items():
            assert results.distance(ours, theirs) <= job.tolerance, name
