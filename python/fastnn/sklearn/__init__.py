"""scikit-learn's MLPClassifier and MLPRegressor, on fastnn's kernels."""

from ..extras import requiring

with requiring("sklearn", "fastnn.sklearn"):
    from .classifier import MLPClassifier
    from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
