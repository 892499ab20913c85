"""summary, draw and History.plot."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from toys import classes, fit, fitted, mlp, numbers

import fastnn as fnn


def residual_net():
    block = fnn.Residual(fnn.Conv2d(4, 3, padding=1), fnn.BatchNorm())
    layers = fnn.Conv2d(4, 3), block, fnn.Flatten(), fnn.Dense(10)
    return fnn.Sequential(*layers, input_shape=(8, 8, 1))


def elements(picture, tag):
    return ElementTree.fromstring(picture).findall(f"{{*}}{tag}")


def texts(picture):
    return [element.text for element in elements(picture, "text")]


def test_summary():
    assert repr(residual_net().freeze(until=1).summary()).splitlines() == [
        "Position  Layer                    Output shape  Parameters",
        "-----------------------------------------------------------",
        "          Input                    (8, 8, 1)",
        "0         Conv2d(4, 3)             (6, 6, 4)             40  frozen",
        "1.0       Conv2d(4, 3, padding=1)  (6, 6, 4)            148",
        "1.1       BatchNorm()              (6, 6, 4)              8",
        "1         Residual (sum)           (6, 6, 4)",
        "2         Flatten()                (144,)",
        "3         Dense(10)                (10,)              1,450",
        "-----------------------------------------------------------",
        "1,646 parameters (40 frozen), float32",
    ]


def test_a_small_dense_net_shows_each_neuron_and_weight(tmp_path):
    model = mlp(2)
    picture = model.draw(tmp_path / "net.svg")
    assert len(elements(picture, "circle")) == 4 + 8 + 2
    assert len(elements(picture, "line")) == 4 * 8 + 8 * 2
    assert (tmp_path / "net.svg").read_text() == picture._repr_svg_()


def test_any_other_net_shows_blocks_with_shapes():
    picture = residual_net().draw()
    assert not elements(picture, "circle")
    assert {"Residual (sum)", "6 \u00d7 6 \u00d7 4", "1,450 parameters"} <= set(texts(picture))


def test_names_stay_text():
    x, y = numbers()
    names = ["<script>alert(1)</script>", "a & b", '"größe"', "]]><!--"]
    model = fitted(mlp(), pd.DataFrame(x, columns=names), y, loss="mse")
    assert {*names, "nul\ufffd"} <= set(texts(model.draw(output_names=["nul\0"])))
    with pytest.raises(ValueError, match="input_names has 1 names, expected 4"):
        model.draw(input_names="abcd")


def test_history_plot_has_a_panel_per_score(tmp_path):
    history = fit(mlp(3), *classes(), loss="cross_entropy", epochs=3, validation_split=0.25)
    figure = history.plot(tmp_path / "history.png")
    assert [panel.get_title() for panel in figure.axes] == ["loss", "accuracy"]
    curves = [list(line.get_ydata()) for line in figure.axes[0].lines]
    assert curves == [history["loss"], history["val_loss"]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
