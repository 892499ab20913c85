"""Losses. Each is the mean over all targets of a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from .arguments import choice, flag, fraction, positive
from .description import Description

LossFunction: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


class Loss(Description):
    """With `ignore_nan`, NaN targets are left out and the mean is over those present."""

    name: ClassVar[str]
    ignore_nan: bool

    def __init__(self, *, ignore_nan: bool = False) -> None:
        self._set(ignore_nan=flag("ignore_nan", ignore_nan))


class MSE(Loss):
    """(output - target)^2. Targets have the output's shape."""

    name = "mse"


class MAE(Loss):
    """|output - target|. Targets have the output's shape."""

    name = "mae"


class Huber(Loss):
    """With e = |output - target|: e^2 / 2 up to `delta`, and delta (e - delta / 2) beyond."""

    name = "huber"
    delta: float

    def __init__(self, *, delta: float = 1.0, ignore_nan: bool = False) -> None:
        super().__init__(ignore_nan=ignore_nan)
        self._set(delta=positive("delta", delta))


class ClassLoss(Loss):
    """A loss on logits. `label_smoothing` moves that share of each target to the uniform one."""

    label_smoothing: float

    def __init__(self, *, label_smoothing: float = 0, ignore_nan: bool = False) -> None:
        super().__init__(ignore_nan=ignore_nan)
        self._set(label_smoothing=fraction("label_smoothing", label_smoothing, allow_one=True))


class CrossEntropy(ClassLoss):
    """-sum(target log(softmax(logits))) along the last axis.

    Targets are class numbers (the output's shape without its last axis), or one-hot or soft rows.
    A final Softmax or LogSoftmax is skipped, so the loss always sees logits.
    """

    name = "cross_entropy"


class BinaryCrossEntropy(ClassLoss):
    """-target log(p) - (1 - target) log(1 - p), with p = sigmoid(logit), for each output.

    Targets lie in [0, 1] and have the output's shape. A final Sigmoid is skipped.
    """

    name = "binary_cross_entropy"


class CustomLoss(Loss):
    """A user's function (output, target) -> (mean over the batch, its gradient by the output)."""

    name = "custom"
    function: LossFunction

    def __init__(self, function: LossFunction) -> None:
        super().__init__()
        self._set(function=function)

    def __hash__(self) -> int:
        return hash(CustomLoss)  # a callable object need not be hashable


LOSSES = (MSE, MAE, Huber, CrossEntropy, BinaryCrossEntropy)
_BY_NAME = {kind.name: kind() for kind in LOSSES}

LossLike: TypeAlias = str | Loss | LossFunction


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, str):
        return _BY_NAME[choice("loss", loss, _BY_NAME)]
    if type(loss) in LOSSES or isinstance(loss, CustomLoss):
        return loss  # type: ignore[no-any-return]
    if callable(loss) and not isinstance(loss, type):
        return CustomLoss(loss)
    raise TypeError(
        'loss must be a name such as "mse", an instance such as Huber(delta=2), or a function '
        f"(output, target) -> (mean, gradient); got {loss!r}"
    )
