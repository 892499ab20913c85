"""Give a pretrained ResNet-18 a new head, and teach it Fashion-MNIST from 2,000 images."""

import numpy as np

import data
import fastnn as fnn
from resnet import resnet18

IMAGES = 2000
ZOOM = 2
THIRD_STAGE = 13  # its position, from summary()

args = data.fashion_parser(__doc__, epochs=4).parse_args()
x_train, y_train, x_test, y_test = data.fashion_mnist(args.folder)


def as_photos(images: np.ndarray) -> np.ndarray:
    """Larger and in RGB, as the network knows them. The channels are views of one array."""
    large = images.repeat(ZOOM, axis=1).repeat(ZOOM, axis=2)
    return np.broadcast_to(large, (*large.shape[:3], 3))


# The first two stages find edges and textures, which serve for clothes as they are.
model = resnet18(size=28 * ZOOM).with_head(fnn.Dense(10)).freeze(until=THIRD_STAGE)
model.fit(
    as_photos(x_train[:IMAGES]),
    y_train[:IMAGES],
    loss="cross_entropy",
    optimizer=fnn.Adam(fnn.CosineDecay(1e-3, epochs=args.epochs, warmup_epochs=0.5)),
    epochs=args.epochs,
)
print(f"test accuracy: {model.evaluate(as_photos(x_test), y_test)['accuracy']:.2%}")
