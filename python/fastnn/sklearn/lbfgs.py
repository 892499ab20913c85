"""The solver "lbfgs": SciPy's L-BFGS-B on native gradients."""

from __future__ import annotations

import warnings
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from ..arrays import Array
from .network import CHUNK, Weights
from .problem import Problem

if TYPE_CHECKING:
    from .base import BaseMLP


def _flat(weights: Weights) -> Array:
    return np.concatenate([values.ravel() for values in weights.arrays()], dtype=np.float64)


def _shaped(flat: Array, like: Weights) -> Weights:
    parts, first = [], 0
    for values in like.arrays():
        parts.append(flat[first : first + values.size].reshape(values.shape))
        first += values.size
    return Weights(parts[: len(like.coefs)], parts[len(like.coefs) :])


def solve(estimator: BaseMLP, problem: Problem) -> None:
    network, engine = problem.network, problem.engine
    start = network.read()
    penalised = sum(coef.size for coef in start.coefs)
    total = problem.count if problem.weight is None else float(problem.weight.sum())
    # A gradient keeps the activations of all its rows, so large data goes in parts.
    size = min(problem.most_rows, max(256, CHUNK // sum(network.design.widths)))
    parts = np.split(np.arange(problem.count), range(size, problem.count, size))

    def cost(flat: Array) -> tuple[float, Array]:
        if not np.isfinite(flat).all():
            raise FloatingPointError("the line search left the finite numbers")
        weights = _shaped(flat, start)
        network.write(weights)
        loss, gradient = problem.penalty(weights) / total, flat * (problem.alpha / total)
        gradient[penalised:] = 0
        for rows in parts:
            objective = problem.objective(len(rows) / total)
            part, slopes = engine.network.gradients(problem.dataset(rows), objective, 0)
            loss += part
            gradient += _flat(network.arranged(slopes))
        return loss, gradient

    def shown(flat: Array, loss: float) -> float:
        penalty = problem.penalty(_shaped(flat, start)) / total
        return (
            (loss - penalty) * problem.criterion.shown
            + problem.offset(slice(None)) / total
            + penalty
        )

    iterations = count(1)

    def report(intermediate_result: Any) -> None:  # SciPy goes by the argument's name
        loss = shown(intermediate_result.x, intermediate_result.fun)
        print(f"Iteration {next(iterations)}, loss = {loss:.8f}")

    limits = {"maxiter": estimator.max_iter, "maxfun": estimator.max_fun, "gtol": estimator.tol}
    callback = report if estimator.verbose else None
    try:
        result = minimize(
            cost, _flat(start), method="L-BFGS-B", jac=True, callback=callback, options=limits
        )
    finally:
        network.write(start)  # a failed search must not leave the point that it was trying
    if not np.isfinite(result.fun):
        raise FloatingPointError(f"the loss is {result.fun}")
    network.write(_shaped(result.x, start))
    estimator.n_iter_, estimator.loss_ = result.nit, shown(result.x, result.fun)
    if not result.success:
        warnings.warn(
            f"lbfgs failed to converge in {result.nit} iterations ({result.message}). Raise "
            "max_iter or scale the data",
            ConvergenceWarning,
            stacklevel=2,
        )
