"""Steps a pendulum in a Numba function: python swing_numba.py libfastnn.so pendulum.fnn

Compiled code calls the C API directly, with no return to Python. Prints the state after 2 seconds.
"""

import os
import sys
from ctypes import CDLL, byref, c_char_p, c_int64, c_void_p

import numba
import numpy as np

FASTNN_OK = FASTNN_CPU = 0

library = CDLL(sys.argv[1])
library.fastnn_last_error.restype = c_char_p
predict = library.fastnn_predict
predict.argtypes = [c_void_p, c_int64, c_void_p, c_void_p]


def check(status: int) -> None:
    if status != FASTNN_OK:
        sys.exit(os.fsdecode(library.fastnn_last_error()))


@numba.njit(nogil=True)
def swing(context: int, states: np.ndarray) -> int:
    """Fills each row of `states` from the one before it."""
    for step in range(1, len(states)):
        status = predict(context, 1, states[step - 1].ctypes.data, states[step].ctypes.data)
        if status != FASTNN_OK:
            return status
    return FASTNN_OK


model, context = c_void_p(), c_void_p()
check(library.fastnn_model_load(os.fsencode(sys.argv[2]), FASTNN_CPU, byref(model)))
check(library.fastnn_context_create(model, None, byref(context)))

states = np.empty((21, 2), np.float32)
states[0] = 1, 0
check(swing(context.value, states))
print(*states[-1])

library.fastnn_context_free(context)
library.fastnn_model_free(model)
