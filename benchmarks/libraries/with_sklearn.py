"""scikit-learn's MLPs. fastnn's stand-ins for them are timed by the same code."""

import math
import warnings
from functools import partial
from types import ModuleType

from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from benchmarks.libraries import Form, Forms, thread_counts
from benchmarks.tasks import FitEstimator

warnings.simplefilter("ignore", ConvergenceWarning)


def fit_form(module: ModuleType, task: FitEstimator) -> Form:
    kind = module.MLPClassifier if task.classes else module.MLPRegressor
    estimator = kind(max_iter=task.epochs, n_iter_no_change=math.inf, random_state=0)
    run = partial(estimator.fit, *task.data())
    return Form(run, lambda: [run().loss_curve_], task.epochs)


def forms(task: FitEstimator) -> Forms:
    def build(threads: int) -> Form:
        form, limited = fit_form(neural_network, task), ThreadpoolController().wrap
        return Form(limited(limits=threads or None)(form.run), form.results, form.units)

    return {name: partial(build, threads) for name, threads in thread_counts().items()}
