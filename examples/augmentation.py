"""Classify Fashion-MNIST with batch norm, random flips and shifts, and a cosine schedule."""

import data
import fastnn as fnn

args = data.fashion_parser(__doc__, epochs=14).parse_args()
x_train, y_train, x_test, y_test = data.fashion_mnist(args.folder)


def block(channels: int, *pooling: fnn.Layer) -> list[fnn.Layer]:
    """Pooling comes first, which leaves batch norm a quarter of the values."""
    convolution = fnn.Conv2d(channels, 3, padding="same", bias=False)
    return [convolution, *pooling, fnn.BatchNorm(), fnn.ReLU()]


model = fnn.Sequential(
    fnn.Rescale(1 / 255),
    fnn.RandomFlip(), fnn.RandomShift(1),
    *block(32, fnn.MaxPool2d(2)),
    *block(64), *block(64, fnn.MaxPool2d(2)),
    *block(128), *block(128),
    fnn.GlobalAvgPool(), fnn.Dense(10),
    input_shape=x_train.shape[1:], seed=0,
)  # fmt: skip
print(model.summary())

schedule = fnn.CosineDecay(4e-3, epochs=args.epochs, warmup_epochs=args.epochs / 10)
model.fit(
    x_train,
    y_train,
    loss=fnn.CrossEntropy(label_smoothing=0.1),
    optimizer=fnn.AdamW(schedule, weight_decay=0.05),
    epochs=args.epochs,
    batch_size=128,
)
print(f"test accuracy: {model.evaluate(x_test, y_test)['accuracy']:.2%}")
