"""python train.py [MODULE...]: imports the modules in that order, and trains with each."""

import importlib
import sys

import numpy as np

x = np.random.default_rng(0).standard_normal((2048, 64)).astype(np.float32)
y = x[:, :1] - 2 * x[:, 1:2]


def with_fastnn(fnn):
    model = fnn.MLP(64, [256], 1, seed=0)
    model.fit(x, y, loss="mse", optimizer=fnn.Adam(1e-2), epochs=5, batch_size=256, verbose=False)
    return model.predict(x)


def with_torch(torch):
    inputs, weight = torch.tensor(x), torch.zeros(64, 64, requires_grad=True)
    for _ in range(50):
        (inputs @ weight - torch.tensor(y)).square().mean(0).sum().backward()
        weight.data -= 0.2 * weight.grad
        weight.grad = None
    return (inputs @ weight)[:, :1].detach().numpy()


def with_sklearn(ensemble):
    """Its boosting runs on OpenMP."""
    return ensemble.HistGradientBoostingRegressor(max_iter=40).fit(x, y[:, 0]).predict(x)[:, None]


TRAINERS = {"fastnn": with_fastnn, "torch": with_torch, "sklearn.ensemble": with_sklearn}

modules = {name: importlib.import_module(name) for name in sys.argv[1:] or ["fastnn"]}
for name in [*modules] * 2:
    error = np.mean((TRAINERS[name](modules[name]) - y) ** 2) / y.var()
    print(f"{name} on Python {sys.version.split()[0]}: {error:.2%} of the variance is left")
    assert error < 0.05
