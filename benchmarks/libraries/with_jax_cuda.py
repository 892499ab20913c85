"""JAX on the GPU: the same jitted code, with every epoch as one scan."""

import jax

from benchmarks import tasks
from benchmarks.libraries import Forms, with_jax

DEVICE = "cuda"


def forms(job: tasks.OnGpu) -> Forms:
    jax.config.update("jax_platforms", DEVICE)
    precision = "tensorfloat32" if job.precision == "tf32" else "highest"
    jax.config.update("jax_default_matmul_precision", precision)
    return with_jax.task_forms(job.task)
