"""The base of layers, losses, optimizers and schedules: immutable plain data.

Dataclasses would serve, but generating the methods of fifty of them doubles the import time.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NoReturn, TypeVar

_D = TypeVar("_D", bound="Description")


class _ShowsSpelling(type):
    """Answers a call that does not fit the constructor with the way to write it."""

    _advice: str

    def __call__(cls, *args: Any, **options: Any) -> Any:
        try:
            return super().__call__(*args, **options)
        except (TypeError, ValueError) as error:
            signature = _signature(cls)
            try:
                signature.bind(*args, **options)
            except TypeError as misfit:
                usage = f"Write {cls.__name__}{signature}. {cls._advice}".strip()
                raise TypeError(f"{cls.__name__}: {misfit}. {usage}") from None
            raise type(error)(f"{cls.__name__}: {error}") from None


def _signature(kind: Any) -> inspect.Signature:
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


class Description(metaclass=_ShowsSpelling):
    """Its attributes are its constructor's arguments, checked. Equal arguments compare equal."""

    _advice: ClassVar[str] = ""  # for those who bring another library's habits

    def __init__(self) -> None:
        pass

    def _set(self, **options: Any) -> None:
        vars(self).update(options)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one to change {name}")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        words: list[str] = []
        for name, parameter in _signature(type(self)).parameters.items():
            value = getattr(self, name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                words += map(repr, value)
            elif parameter.default is parameter.empty and parameter.kind < parameter.KEYWORD_ONLY:
                words.append(repr(value))
            elif value != parameter.default:
                words.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(words)})"


def to_record(description: Description) -> dict[str, Any]:
    """The description as JSON can hold it."""
    options = {
        name: to_record(value) if isinstance(value, Description) else value
        for name, value in vars(description).items()
    }
    return {"kind": type(description).__name__, "options": options}


def from_record(record: Mapping[str, Any], kinds: Iterable[type[_D]]) -> _D:
    """The inverse of `to_record`. Nothing but one of `kinds` is ever constructed."""
    for kind in kinds:
        if kind.__name__ == record["kind"]:
            return kind(**record["options"])
    raise ValueError(f"the kind {record['kind']!r} is unknown")
