"""Optimizers. They keep no state: `moments` belongs to the network."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from .described import Described


@dataclass
class Optimizer(Described):
    lr: float = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    clip_norm: float | None = None
    clip_value: float | None = None

    def clip(self, gradients):
        if self.clip_norm:
            norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
            factor = min(self.clip_norm / (norm + 1e-6), 1)
            gradients = {name: gradient * factor for name, gradient in gradients.items()}
        bound = self.clip_value or np.inf
        return {name: np.clip(gradient, -bound, bound) for name, gradient in gradients.items()}


@dataclass(kw_only=True)
class SGD(Optimizer):
    momentum: float = 0.0
    nesterov: bool = False

    def update(self, weight, gradient, moments):
        gradient = gradient + self.weight_decay * weight
        velocity = moments["first"] = self.momentum * moments["first"] + gradient
        step = gradient + self.momentum * velocity if self.nesterov else velocity
        return weight - self.lr * step


@dataclass(kw_only=True)
class Adam(Optimizer):
    betas: tuple = (0.9, 0.999)
    eps: float = 1e-8

    def update(self, weight, gradient, moments):
        return weight - self.step(gradient + self.weight_decay * weight, moments)

    def step(self, gradient, moments):
        beta1, beta2 = self.betas
        moments["count"] += 1
        moments["first"] = beta1 * moments["first"] + (1 - beta1) * gradient
        moments["second"] = beta2 * moments["second"] + (1 - beta2) * gradient**2
        mean = moments["first"] / (1 - beta1 ** moments["count"])
        square = moments["second"] / (1 - beta2 ** moments["count"])
        return self.lr * mean / (np.sqrt(square) + self.eps)


@dataclass(kw_only=True)
class AdamW(Adam):
    weight_decay: float = 0.01

    def update(self, weight, gradient, moments):
        return weight * (1 - self.lr * self.weight_decay) - self.step(gradient, moments)
