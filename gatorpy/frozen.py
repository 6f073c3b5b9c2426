"""`@dataclass(frozen=True)` at a quarter of the cost.

That compiles six methods for each class, which was a fifth of a recording's start. This compiles
only `__init__`, and leaves it to mypy to refuse assignments.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform as dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda decorator: decorator


_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(declared: _Class) -> _Class:
    made: Any = declared
    made.__doc__ = made.__doc__ or made.__name__  # or `dataclass` would work out a signature
    dataclass(made, eq=False, repr=False)
    key = attrgetter("__class__", *(one.name for one in fields(made) if one.compare))
    made.__eq__ = lambda self, other: type(other) is type(self) and key(other) == key(self)
    made.__hash__ = lambda self: hash(key(self))
    made.__repr__ = _shown
    return declared


def _shown(self: Any) -> str:
    values = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"
