"""MLPRegressor: one output or many."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from ..arguments import choice, positive
from ..arrays import Array, require_finite
from ..losses import MAE, MSE, Huber
from .base import BaseMLP, has_steps
from .problem import Criterion

_LOSSES = ("squared_error", "poisson", "absolute_error", "mae", "huber")


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """`sklearn.neural_network.MLPRegressor`, with its arguments and attributes, and these:

    loss: also "absolute_error" (or "mae") and "huber".
    huber_delta: the size of error beyond which "huber" grows linearly.
    dropout: the share of each hidden layer's activations that a training step zeroes.
    dtype: "float32" or "float64"; by default that of X, and float64 for any other.
    device: where the network runs.
    model_: the fastnn model. Under "poisson" it gives the logarithm of the prediction.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    huber_delta: float = 1.0

    @available_if(has_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> MLPRegressor:
        """One more epoch over these rows."""
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> Array:
        """(n,) for one output, and (n, outputs) for more."""
        return self._finish(self._outputs(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _finish(self, outputs: Array) -> Array:
        outputs = np.exp(outputs) if self.out_activation_ == "exp" else outputs
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _check_options(self, incremental: bool) -> None:
        choice("loss", self.loss, _LOSSES)
        positive("huber_delta", self.huber_delta)
        super()._check_options(incremental)

    def _encode(self, y: Any, fresh: bool, incremental: bool, classes: Any) -> Array:
        targets = np.ascontiguousarray(y, np.float64)
        require_finite(targets, "y", non_negative=self.loss == "poisson")
        self.n_outputs_ = targets[0].size
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        return targets

    def _criterion(self, y: Array) -> Criterion:
        outputs = self.n_outputs_
        if self.loss == "poisson":
            offset = (xlogy(y, y) - y).reshape(len(y), -1).sum(axis=1)
            return Criterion(MSE(), outputs, offset=offset, formula="poisson")
        if self.loss == "squared_error":
            return Criterion(MSE(), outputs / 2, shown=1 / outputs)
        loss = Huber(delta=self.huber_delta) if self.loss == "huber" else MAE()
        return Criterion(loss, outputs, shown=1 / outputs)

    def _quality(self, outputs: Array, y: Array, weight: Array | None) -> float:
        predicted = self._finish(outputs)
        if not np.isfinite(predicted).all():
            return np.nan
        return float(r2_score(y, predicted, sample_weight=weight))
