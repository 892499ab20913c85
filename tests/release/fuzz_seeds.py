"""Writes the fuzzer's first files, one for each layer of the reference's cases, into a folder."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from reference import cases
from reference.network import Network
from reference.twins import twin_model

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for index, case in enumerate(cases.LAYERS):
    layer, shape = case.values
    model = twin_model(Network([layer], shape), "float64" if index % 4 == 0 else "float32")
    model.export(folder / f"layer-{index}.fnn")
