"""Tell the cold half of the year from the warm by a day of Italy's power demand: a 1-D CNN."""

import argparse

import numpy as np
from aeon.datasets import load_italy_power_demand

import fastnn as fnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=200, help="default: %(default)s")
parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
args = parser.parse_args()


def load(split: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = load_italy_power_demand(split=split)
    return x.swapaxes(1, 2), y.astype(int) - 1  # channels last, (n, 24, 1); classes from 0


def block(channels: int, kernel_size: int) -> list[fnn.Layer]:
    convolution = fnn.Conv1d(channels, kernel_size, padding="same", bias=False)
    return [convolution, fnn.BatchNorm(), fnn.ReLU()]


x_train, y_train = load("train")
x_test, y_test = load("test")

# The fully convolutional network of Wang, Yan and Oates (2017).
layers = [*block(128, 8), *block(256, 5), *block(128, 3), fnn.GlobalAvgPool(), fnn.Dense(2)]

# With 67 days to learn from, the seed matters, so the figure is a mean over several.
accuracies = []
for seed in range(args.seeds):
    model = fnn.Sequential(*layers, input_shape=x_train.shape[1:], seed=seed)
    model.fit(
        x_train,
        y_train,
        loss="cross_entropy",
        optimizer=fnn.Adam(fnn.CosineDecay(1e-3, epochs=args.epochs)),
        epochs=args.epochs,
        batch_size=17,  # four batches of nearly one size
        verbose=False,
    )
    accuracies.append(model.evaluate(x_test, y_test)["accuracy"])
    print(f"seed {seed}: {accuracies[-1]:.2%}")
print(f"mean test accuracy: {np.mean(accuracies):.2%}")
