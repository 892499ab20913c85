"""`load`: from a file to the kind of model that wrote it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from . import devices, files, snapshot
from .arguments import choice, whole
from .arrays import Array
from .ensemble import MAX_MEMBERS, Ensemble
from .model import Model
from .networks import MLP, AutoEncoder, Sequential

_KINDS = {kind.__name__: kind for kind in (Sequential, MLP, AutoEncoder)}


def load(path: files.Path, *, device: str = "cpu", precision: str = "full") -> Any:
    """The model or ensemble that `save` wrote, ready to predict or to go on training.

    No code in the file is run. A file that is foreign, damaged or too new raises ValueError.
    """
    gpu = devices.find(device, precision)
    name = os.fspath(path)
    try:
        record, tensors = files.read(name)
        if record["kind"] != "Ensemble":
            return _model(record, tensors, gpu)
        whole("the number of members", len(record["members"]), 1, MAX_MEMBERS)
        members = [
            _model(member, _under(f"{index}/", tensors), gpu)
            for index, member in enumerate(record["members"])
        ]
        return Ensemble._around(members, record["seed"], record["best"])
    except ValueError as error:
        raise ValueError(f"cannot load {name!r}: {error}") from None
    except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {name!r}: its description is damaged ({error!r})") from None


def _model(
    record: Mapping[str, Any], tensors: Mapping[str, Array], gpu: devices.Gpu | None
) -> Model:
    kind = _KINDS[choice("the model's kind", record["kind"], _KINDS)]
    if (kind is AutoEncoder) != (record["code"] is not None):
        raise ValueError("an AutoEncoder, and no other model, has a code position")
    engine = snapshot.revive(record, tensors)
    engine.move(gpu)
    return kind._around(engine)


def _under(prefix: str, tensors: Mapping[str, Array]) -> dict[str, Array]:
    return {n.removeprefix(prefix): values for n, values in tensors.items() if n.startswith(prefix)}
