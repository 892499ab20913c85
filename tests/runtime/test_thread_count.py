"""How many threads run, and that any number of them works."""

import os

import pytest
from fresh_process import linux_only, run_python

import fastnn as fnn
from fastnn import _native
from reference.checks import on_any_threads, reals

COUNT = "import fastnn; print(fastnn.get_num_threads())"
TRAIN = """
    import fastnn
    rng = np.random.default_rng(0)
    x, y = rng.random((1024, 200)), rng.random((1024, 3))
    model = fastnn.MLP(200, [300], 3, seed=0)
    loss = model.fit(x, y, loss="mse", batch_size=256, verbose=False)["loss"]
"""


@pytest.mark.parametrize("value", ["1", "1,4"])
def test_the_default_respects_omp_num_threads(value):
    assert run_python(COUNT, OMP_NUM_THREADS=value) == "1"


@linux_only
def test_the_default_respects_affinity():
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_python(pin, COUNT, OMP_NUM_THREADS=None) == "1"


@linux_only
def test_the_default_is_every_cpu_that_is_allowed():
    cpus = len(os.sched_getaffinity(0))
    assert int(run_python(COUNT, OMP_NUM_THREADS=None)) == min(cpus, _native.cpu_quota("/") or cpus)


@linux_only
@pytest.mark.parametrize("count", [1, 3])
def test_set_num_threads_decides_how_many_threads_start(count):
    tasks = "len(os.listdir('/proc/self/task'))"
    before = f"import fastnn; fastnn.set_num_threads({count}); before = {tasks}"
    assert int(run_python(before, TRAIN, f"print({tasks} - before)")) == count - 1


@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "2"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_a_smaller_team_than_was_asked_for(limit):
    pieces = ["import fastnn; fastnn.set_num_threads(5)", TRAIN, "print(loss)"]
    assert run_python(*pieces, **limit) == run_python(*pieces)


def test_far_more_threads_than_cores(rng):
    x, y = reals(rng, (256, 12, 12, 3), "float32"), rng.integers(3, size=256)
    layers = [fnn.Conv2d(16, 3), fnn.BatchNorm(), fnn.ReLU(), fnn.Flatten(), fnn.Dense(3)]

    def train():
        model = fnn.Sequential(*layers, input_shape=x.shape[1:], seed=0)
        model.fit(x, y, loss="cross_entropy", batch_size=128, verbose=False)
        return model.get_weights()

    on_any_threads(train, counts=(1, min(4 * os.cpu_count(), 128) + 1))


def version_2(group, limits):
    files = {f"sys/fs/cgroup/{folder}/cpu.max": text for folder, text in limits.items()}
    return {"proc/self/cgroup": f"0::{group}", **files}


def version_1(group, folder, quota, period=100000):
    return {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n3:memory:/other",
        f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_quota_us": quota,
        f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_period_us": period,
    }


# name: (files, CPUs allowed)
QUOTAS = {
    "no control groups": ({}, 0),
    "v2 unlimited": (version_2("/", {".": "max 100000"}), 0),
    "v2 one CPU": (version_2("/", {".": "100000 100000"}), 1),
    "v2 another period": (version_2("/", {".": "200000 50000"}), 4),
    "v2 less than one CPU": (version_2("/", {".": "20000 100000"}), 1),
    "v2 own group": (version_2("/a/b", {"a": "max 100000", "a/b": "300000 100000"}), 3),
    "v2 stricter parent": (version_2("/a/b", {"a": "200000 100000", "a/b": "800000 100000"}), 2),
    "v2 stricter child": (version_2("/a/b", {"a": "800000 100000", "a/b": "200000 100000"}), 2),
    "v2 sibling": (version_2("/a", {"a": "max 100000", "b": "100000 100000"}), 0),
    "v2 host's path": (version_2("/docker/1f", {".": "200000 100000"}), 2),
    "v2 unreadable": (version_2("/", {".": "what?"}), 0),
    "v2 zero period": (version_2("/", {".": "100000 0"}), 0),
    "v1 unlimited": (version_1("/", ".", -1), 0),
    "v1 one CPU": (version_1("/", ".", 100000), 1),
    "v1 own group": (version_1("/a/b", "a/b", 150000, 50000), 3),
    "v1 parent": (version_1("/a/b", "a", 200000), 2),
    "v1 host's path": (version_1("/docker/1f", ".", 400000), 4),
    "v1 another controller's group": (version_1("/a", "other", 100000), 0),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_container_quota(name, tmp_path):
    files, cpus = QUOTAS[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert _native.cpu_quota(str(tmp_path)) == cpus
