"""Optional dependencies, which are imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requiring(extra: str, feature: str) -> Iterator[None]:
    """Around the imports that `feature` needs: a missing module gets its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{feature} needs the {extra} extra ({error}). In fastnn's source folder, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from error
