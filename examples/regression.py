"""Predict a car's fuel economy and power from a data frame, with an ensemble's error bars."""

import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from vega_datasets import local_data

import fastnn as fnn

INPUTS = ["Cylinders", "Displacement", "Weight_in_lbs", "Acceleration", "Year"]
TARGETS = ["Miles_per_Gallon", "Horsepower"]  # a few are missing

cars = local_data.cars().set_index("Name")
cars["Year"] = cars["Year"].dt.year
train, test = train_test_split(cars, random_state=0)

model = fnn.Sequential(
    fnn.Rescale.standardize(train[INPUTS]),
    fnn.Dense(32), fnn.SiLU(), fnn.Dense(32), fnn.SiLU(), fnn.Dense(len(TARGETS)),
    fnn.Rescale.unstandardize(train[TARGETS]),
    input_shape=len(INPUTS),
)  # fmt: skip
ensemble = fnn.Ensemble(model, members=10, seed=0)
ensemble.fit(
    train[INPUTS],
    train[TARGETS],
    loss=fnn.Huber(ignore_nan=True),
    optimizer=fnn.Adam(lr=3e-3),
    epochs=1000,
    validation_split=0.2,
    callbacks=fnn.EarlyStopping(patience=50),
    verbose=False,
)


def predict(cars: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The members' mean and standard deviation, in miles per gallon and horsepower."""
    mean = pd.DataFrame(ensemble.predict(cars[INPUTS]), cars.index, TARGETS)
    spread = pd.DataFrame(ensemble.spread(cars[INPUTS]), cars.index, TARGETS)
    return mean, spread


mean, spread = predict(test)
table = pd.concat({"true": test[TARGETS], "predicted": mean, "±": spread}, axis=1)
print(table.swaplevel(axis=1)[TARGETS].head().to_string(float_format="%.1f"), end="\n\n")

# The members agree where they saw data, and part where they did not.
_, truck_spread = predict(test.assign(Weight_in_lbs=10_000))

for target in TARGETS:
    known = train.dropna(subset=target)
    line = LinearRegression().fit(known[INPUTS], known[target]).predict(test[INPUTS])
    print(f"{target}, mean error of a linear fit: {(test[target] - line).abs().mean():.2f}")
    print(f"{target}, mean error of the ensemble: {(test[target] - mean[target]).abs().mean():.2f}")
    print(f"{target}, mean spread: {spread[target].mean():.2f}")
    print(f"{target}, mean spread at 10,000 lbs: {truck_spread[target].mean():.2f}")
