"""Squeeze Fashion-MNIST into 16 numbers, beside PCA, and flag the bags that neither has seen."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import data
import fastnn as fnn

CODE_SIZE = 16
BAG = 8

args = data.fashion_parser(__doc__, epochs=15).parse_args()
x_train, y_train, x_test, y_test = data.fashion_mnist(args.folder)
x_train, x_test = x_train.reshape(-1, 784), x_test.reshape(-1, 784)

# Both learn from clothes and shoes alone. A tenth of those is kept to set the alarm's threshold.
normal = x_train[y_train != BAG]
held_out, normal = np.split(normal, [len(normal) // 10])
is_bag = y_test == BAG

model = fnn.AutoEncoder(
    encoder=[fnn.Rescale(1 / 255), fnn.Dense(256), fnn.ReLU(), fnn.Dense(CODE_SIZE)],
    decoder=[fnn.Dense(256), fnn.ReLU(), fnn.Dense(784), fnn.Sigmoid()],
    input_shape=784,
    seed=0,
)
optimizer = fnn.Adam(fnn.CosineDecay(3e-3, epochs=args.epochs))
model.fit(normal, optimizer=optimizer, epochs=args.epochs, batch_size=128)
pca = PCA(CODE_SIZE, random_state=0).fit(normal.astype(np.float32))


def pca_error(x: np.ndarray) -> np.ndarray:
    return np.square(x - pca.inverse_transform(pca.transform(x))).mean(axis=1)


for name, error_of in {"PCA": pca_error, "auto-encoder": model.reconstruction_error}.items():
    errors = error_of(x_test)
    flagged = errors > np.quantile(error_of(held_out), 0.95)
    print(f"{name}, RMS error in grey levels: {np.sqrt(errors[~is_bag].mean()):.1f}")
    print(f"{name}, bags flagged: {flagged[is_bag].mean():.1%}")
    print(f"{name}, others flagged: {flagged[~is_bag].mean():.1%}")
    print(f"{name}, area under the ROC curve: {roc_auc_score(is_bag, errors):.3f}")
