"""The .fnn reader on files that are foreign, damaged or out to exhaust it."""

import os
import pickle
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from c_api import CallError, create, describe, from_memory, lib, run_model
from fnn_format import HEADER_BYTES, MAGIC, body, dense, listed, node, sealed, u32, word

import fastnn as fnn

GOOD = (Path(__file__).parent / "saved/version-1.fnn").read_bytes()
NEURON = body([2], [dense(0, 1)], [1, 2, 3])
START = u32(32) + listed([2], "<i8")
RELU = u32(1) + word("ReLU") + listed([0], "<u4")  # all of one node but its options


def refusal(load, *arguments, status=lib.FASTNN_BAD_FILE):
    with pytest.raises(CallError) as caught:
        load(*arguments)
    assert caught.value.status == status, caught.value
    return str(caught.value)


def from_path(path):
    return create("model", "model_load", bytes(path), lib.FASTNN_CPU)


def test_export_writes_the_documented_bytes(tmp_path):
    model = fnn.Sequential(fnn.Dense(1, init="zeros"), input_shape=2)
    model.set_weights({"0.weight": [[1, 2]], "0.bias": [3]})
    model.export(tmp_path / "model.fnn")
    assert (tmp_path / "model.fnn").read_bytes() == sealed(NEURON)
    y, jacobians = run_model(from_memory(sealed(NEURON)), np.array([[10.0, 100.0]]))
    assert (y.tolist(), jacobians.tolist()) == ([[213]], [[[1, 2]]])


def sliding(kind, **options):
    usual = {"channels": 1, "kernel_size": 1, "stride": 1, "dilation": 1, "padding": 0, "groups": 1}
    return node(kind, [0], **usual | options, bias=False, init="zeros")


FILES = {
    "no .fnn file; model.export": pickle.dumps({"weights": [1.0]}),
    "it is no .fnn file": b"",
    "no .fnn file;": GOOD.replace(b"\r\n", b"\n"),
    "cut off within its header": GOOD[:20],
    f"cut off: it has 100 bytes, and its header says {len(GOOD)}": GOOD[:100],
    "too long": GOOD + b"\n",
    "format version 2, and this fastnn reads version 1": sealed(NEURON, version=2),
    "checksum": GOOD[:-1] + bytes([GOOD[-1] ^ 1]),
    "at most 2^31": MAGIC + u32(1) + u32(0) + struct.pack("<Q", 2**63),
}
BODIES = {
    "numbers have 16 bits": body([2], [], bits=16),
    "claims 9 axes": body([1] * 9, []),
    "1 to 8 axes": body([], []),
    "positive sizes, got (-2,)": body([-2], []),
    "exceeds 2^34": body([2**62, 2**62], []),
    "claims 4294967295 nodes": START + u32(2**32 - 1),
    "describes more than it holds": START + u32(10_000),
    "claims 2147483648 letters": START + u32(1) + u32(2**31),
    "not printable": body([2], [node("\x1b[2J", [0])]),
    "(Attention) on samples of shape (2,): this kind": body([2], [node("Attention", [0])]),
    "claims 3 inputs": body([2], [node("Residual", [0, 0, 0])]),
    "has wrong inputs": body([2], [node("ReLU", [1])]),
    "(ReLU) has wrong inputs": body([2], [node("ReLU", [2**32 - 1])]),
    "claims 17 options": START + RELU + u32(17),
    "the option a twice": START + RELU + u32(2) + (word("a") + u32(0) + word("b")) * 2,
    "unknown form 2": START + RELU + u32(1) + word("a") + u32(2),
    "more than it holds": START + RELU + u32(1) + word("a") + u32(1) + u32(2**26),
    "the option units is missing": body([2], [node("Dense", [0])]),
    "units must be finite": body([2], [dense(0, np.nan)]),
    "(1000000, 1000000) exceeds": body([10**6], [dense(0, 10**6)]),
    "it describes more": body([10**5], [dense(0, 10**5)], [1, 2, 3]),
    "4 bytes after its last weight": NEURON + u32(0),
    "0.weight holds nan": body([2], [dense(0, 1)], [1, np.nan, 3]),
    "0.running_var holds -1": body([1], [node("BatchNorm", [0], eps=1, momentum=0)], [1, 0, 0, -1]),
    "the input needs": body([2**26 + 1], []),
    "node 0 needs": body([2, 2, 1], [node("Upsample", [0], factor=2**13)]),
    "allows 2^26": body([1, 1, 1], [sliding("Conv2d", padding=2**13, stride=2**13)], [1]),
    "file allows 2^26": body([1, 1, 1], [sliding("MaxPool2d", stride=2**30)]),
    "allows 2^29": body([2**26], [node("Tanh", [value]) for value in range(8)]),
}
FILES |= {cause: sealed(content) for cause, content in BODIES.items()}


@pytest.mark.parametrize("cause", FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    (path := tmp_path / "bad.fnn").write_bytes(FILES[cause])
    assert cause in refusal(from_memory, FILES[cause])
    assert re.search(
        f"cannot load {re.escape(str(path))}: .*{re.escape(cause)}", refusal(from_path, path)
    )


def test_a_file_from_save_is_told_from_one_from_export(tmp_path):
    fnn.MLP(2, [], 1).save(tmp_path / "model.fnn")
    assert "safetensors, as save() writes" in refusal(from_path, tmp_path / "model.fnn")


def test_a_huge_file_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.fnn").write_bytes(GOOD)
    os.truncate(path, 2**40)  # a hole, which takes no space
    assert "too long" in refusal(from_path, path)


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("absent", "No such file"), (".", "no regular"), ("pipe", "no regular")]:
        assert cause in refusal(from_path, tmp_path / name, status=lib.FASTNN_UNREADABLE_FILE)


def test_every_cut_and_every_changed_byte_is_caught(rng):
    for at in range(len(GOOD)):
        refusal(from_memory, GOOD[:at])
        changed = bytes([GOOD[at] ^ rng.integers(1, 256)])
        refusal(from_memory, GOOD[:at] + changed + GOOD[at + 1 :])


def test_damage_behind_a_right_checksum_is_refused_or_harmless(rng):
    """Small changes to the description, so that some files stay valid and get to run."""
    description = GOOD.rindex(b"scale") - HEADER_BYTES
    splices = [u32(n) for n in (0, 1, 2, 3, 2**31, 2**32 - 1)]
    splices += [struct.pack("<d", n)[4:] for n in (-1, 0.5, 1, 2, 3, 4, 5, 1e9, 1e300, np.nan)]
    refusals, ran = [], 0
    for _ in range(10_000):
        content = bytearray(GOOD[HEADER_BYTES:])
        at = rng.integers(description)
        content[at : at + 4] = splices[rng.integers(len(splices))]
        try:
            model = from_memory(sealed(bytes(content)))
        except CallError as error:
            refusals.append(error.status)
            continue
        if np.prod(shape := describe(model)[0]) <= 1000:
            run_model(model, np.ones((2, *shape), np.float32))
            ran += 1
    assert set(refusals) == {lib.FASTNN_BAD_FILE}
    assert ran > 100
