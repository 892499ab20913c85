"""The two collectives of a fit. Each can carry the news of an error in place of data.

A rank that fails joins the collective that the others come to next, so none is left waiting.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from ..arrays import Array

_T = TypeVar("_T")

_ERROR = "error"
# Other ranks raise the same kind, so that one `except` clause serves all. The rest become
# RuntimeError, since an error of any class may not survive pickling.
_KINDS = (FloatingPointError, ValueError, TypeError, OSError, MemoryError, KeyboardInterrupt)


class Ranks:
    """The processes of a communicator, as one of them sees them."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.own: int = comm.rank
        self.count: int = comm.size
        self._all_know = False  # of an error; nobody communicates after that

    def gather(self, topic: str, value: _T) -> list[_T]:
        """Each rank's value. Raises the error of the first rank that sent one instead."""
        topics, values = zip(*self.comm.allgather((topic, value)), strict=True)
        self._all_know = set(topics) != {topic}
        if _ERROR in topics:
            rank = topics.index(_ERROR)
            kind, message = values[rank]
            raise kind(f"on rank {rank}: {message}")
        if self._all_know:
            raise ValueError(
                f"the ranks are out of step, sharing {list(topics)}. Pass sample weights, class "
                "weights and validation data on all ranks or on none"
            )
        return list(values)

    def first(self, topic: str, value: _T) -> _T:
        """Rank 0's value."""
        return self.gather(topic, [value] if self.own == 0 else [])[0][0]

    def require_same(self, topic: str, facts: Mapping[str, Any]) -> None:
        first, *others = self.gather(topic, facts)
        for rank, theirs in enumerate(others, 1):
            for name, expected in first.items():
                if theirs[name] != expected:
                    raise ValueError(
                        f"all ranks need the same {name}, but rank 0 has {expected} and rank "
                        f"{rank} has {theirs[name]}"
                    )

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """The body must end with a `gather`, or an error at its end would find no listener."""
        try:
            yield
        except BaseException as error:
            if not self._all_know:
                kind = next((kind for kind in _KINDS if isinstance(error, kind)), RuntimeError)
                text = str(error) if type(error) is kind else f"{type(error).__name__}: {error}"
                self.comm.allgather((_ERROR, (kind, text)))
            raise


class Exchange:
    """One Allreduce a step, over [the flat gradient | each rank's next rows | errors].

    With the next step's rows, every rank knows its share of that batch and when the epoch ends.
    """

    def __init__(self, ranks: Ranks, size: int, dtype: str) -> None:
        self._ranks = ranks
        self._size = size
        self._sent = np.zeros(size + ranks.count + 1, dtype)
        self._summed = np.zeros_like(self._sent)
        self.gradient = self._sent[:size]  # this rank's term of the sum

    def rows(self) -> list[int]:
        """Each rank's rows in the coming step."""
        return [int(rows) for rows in self._summed[self._size : -1].tolist()]

    @contextmanager
    def epoch(self, first_rows: int) -> Iterator[None]:
        """The body must call `total` for as long as any rank has rows."""
        try:
            self._summed[self._size : -1] = self._ranks.gather("first rows", first_rows)
            yield
        except BaseException:
            # Whether a step is due is read from the last sum, which is the same on all ranks.
            if any(self.rows()) and not self._summed[-1]:
                self._sent[-1] = 1
                self._ranks.comm.Allreduce(self._sent, self._summed)
            raise

    def total(self, next_rows: int) -> Array:
        """The sum of all ranks' gradients."""
        self._sent[self._size + self._ranks.own] = next_rows
        self._ranks.comm.Allreduce(self._sent, self._summed)
        if self._summed[-1]:
            self._ranks.gather("the reason", None)  # which raises
        return self._summed[: self._size]
