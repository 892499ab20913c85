"""Train a CNN on handwritten digits, or on the Fashion-MNIST files in a folder, and test it."""

import argparse

import data
import fastnn as fnn

CNN = [
    fnn.Conv2d(32, 3, padding="same"), fnn.ReLU(), fnn.MaxPool2d(2),
    fnn.Conv2d(64, 3, padding="same"), fnn.ReLU(), fnn.MaxPool2d(2),
    fnn.Flatten(), fnn.Dense(128), fnn.ReLU(), fnn.Dense(10),
]  # fmt: skip
MLP = [fnn.Flatten(), fnn.Dense(256), fnn.ReLU(), fnn.Dense(128), fnn.ReLU(), fnn.Dense(10)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="default: scikit-learn's digits")
parser.add_argument("--mlp", action="store_true", help="train a dense network, for twice as long")
args = parser.parse_args()

if args.folder:
    x_train, y_train, x_test, y_test = data.fashion_mnist(args.folder)
    epochs, batch_size = 5, 128
else:
    x_train, y_train, x_test, y_test = data.digits()
    epochs, batch_size = 15, 16

model = fnn.Sequential(
    fnn.Rescale(1 / x_train.max()),
    *(MLP if args.mlp else CNN),
    input_shape=x_train.shape[1:],
    seed=0,
)
print(model.summary())
model.fit(
    x_train,
    y_train,
    loss="cross_entropy",
    optimizer=fnn.Adam(lr=1e-3),
    epochs=2 * epochs if args.mlp else epochs,
    batch_size=batch_size,
)
print(f"test accuracy: {model.evaluate(x_test, y_test)['accuracy']:.2%}")
