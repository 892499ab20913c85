"""Give one linear classifier raw pixels, RBF kernel features and a CNN's learned features."""

import numpy as np
from sklearn.kernel_approximation import Nystroem

import data
import fastnn as fnn

args = data.fashion_parser(__doc__, epochs=5).parse_args()
x_train, y_train, x_test, y_test = data.fashion_mnist(args.folder)


def train(*layers: fnn.Layer, x: np.ndarray, epochs: int) -> fnn.Model:
    model = fnn.Sequential(*layers, input_shape=x.shape[1:], seed=0)
    model.fit(
        x,
        y_train,
        loss="cross_entropy",
        optimizer=fnn.Adam(fnn.CosineDecay(3e-3, epochs=epochs)),
        epochs=epochs,
        batch_size=128,
        verbose=False,
    )
    return model


def pixels(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32)


# A fixed feature map: the kernel's value at 1,024 training images, as wide as an SVM's default.
gamma = 1 / (784 * pixels(x_train).var())
kernel = Nystroem(gamma=gamma, n_components=1024, random_state=0).fit(pixels(x_train))

# A learned one: all of a network but its last layer.
network = train(
    fnn.Rescale(1 / 255),
    fnn.Conv2d(16, 3, padding="same"), fnn.ReLU(), fnn.MaxPool2d(2),
    fnn.Conv2d(32, 3, padding="same"), fnn.ReLU(), fnn.MaxPool2d(2),
    fnn.Flatten(), fnn.Dense(128), fnn.ReLU(), fnn.Dense(10),
    x=x_train, epochs=args.epochs,
)  # fmt: skip

feature_maps = {
    "raw pixels": pixels,
    "RBF kernel": lambda images: kernel.transform(pixels(images)),
    "learned features": network.features,
}
for name, feature_map in feature_maps.items():
    features = feature_map(x_train)
    linear = train(fnn.Rescale.standardize(features), fnn.Dense(10), x=features, epochs=20)
    accuracy = linear.evaluate(feature_map(x_test), y_test)["accuracy"]
    print(f"{name}: {accuracy:.2%} with {features.shape[1]} features")
