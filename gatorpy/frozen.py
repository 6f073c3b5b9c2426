"""Dataclasses that are quick to define.

`@dataclass` compiles up to six methods for each class, which was a fifth of a command's start.
These share their code, and leave it to mypy to refuse assignments to a frozen one.
"""

from __future__ import annotations

from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from operator import attrgetter
from types import CodeType, FunctionType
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
    key = _complete(made)
    made.__hash__ = lambda self: hash(key(self))
    return declared


@dataclass_transform(field_specifiers=(field,))
def mutable(declared: _Class) -> _Class:
    made: Any = declared
    _complete(made)
    made.__hash__ = None
    return declared


def _complete(made: Any) -> attrgetter[Any]:
    """Returns what its instances are compared by."""
    made.__doc__ = made.__doc__ or made.__name__  # or `dataclass` would work out a signature
    known = {**getattr(made, "__dataclass_fields__", {}), **vars(made)}.values()
    is_plain = all(_is_plain(one) for one in known if isinstance(one, Field))
    is_plain &= not hasattr(made, "__post_init__") and "__init__" not in vars(made)
    dataclass(made, init=not is_plain, eq=False, repr=False)
    if is_plain:
        names = tuple(one.name for one in fields(made))
        defaults = tuple(one.default for one in fields(made) if one.default is not MISSING)
        code = _setting(len(names)).replace(co_varnames=("self", *names), co_names=names)
        made.__init__ = FunctionType(code, {}, None, defaults)
        made.__init__.__qualname__ = f"{made.__qualname__}.__init__"
    key = attrgetter("__class__", *(one.name for one in fields(made) if one.compare))
    made.__eq__ = lambda self, other: type(other) is type(self) and key(other) == key(self)
    made.__repr__ = _shown
    return key


def _is_plain(one: Field[Any]) -> bool:
    return one.init and one.default_factory is MISSING and one.kw_only is not True


@cache
def _setting(count: int) -> CodeType:
    """Returns the code of an `__init__` that stores so many arguments, under stand-in names."""
    names = [f"_{number}" for number in range(count)]
    body = "; ".join(f"self.{name} = {name}" for name in names) or "pass"
    module = compile(f"def __init__(self, {', '.join(names)}): {body}", "<dataclass>", "exec")
    return next(one for one in module.co_consts if isinstance(one, CodeType))


def _shown(self: Any) -> str:
    values = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"
