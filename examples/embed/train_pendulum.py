"""Trains the surrogate that the other examples load: python train_pendulum.py pendulum.fnn

It maps a damped pendulum's (angle, speed) to the same a tenth of a second later.
"""

import sys

import numpy as np

import fastnn as fnn


def simulate(states: np.ndarray) -> np.ndarray:
    """What the surrogate replaces: a thousand small steps."""
    angle, speed = states.T.copy()
    for _ in range(1000):
        speed -= 1e-4 * (9.81 * np.sin(angle) + 0.2 * speed)
        angle += 1e-4 * speed
    return np.stack([angle, speed], axis=1)


def train() -> fnn.Sequential:
    before = np.random.default_rng(0).uniform([-2, -6], [2, 6], (4000, 2))
    after = simulate(before)
    hidden = fnn.Dense(32), fnn.SiLU(), fnn.Dense(32), fnn.SiLU()
    model = fnn.Sequential(
        fnn.Rescale.standardize(before),
        *hidden,
        fnn.Dense(2),
        fnn.Rescale.unstandardize(after),
        input_shape=(2,),
        seed=0,
    )
    optimizer = fnn.Adam(lr=fnn.CosineDecay(1e-2, epochs=200))
    model.fit(before, after, loss="mse", optimizer=optimizer, epochs=200, verbose=False)
    return model


if __name__ == "__main__":
    train().export(sys.argv[1])
