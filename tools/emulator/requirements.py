"""Python requirements, with their markers judged for the guest.

pip judges markers for the machine that it runs on, whatever --platform says.
"""

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .errors import BoardError
from .flavours import PYTHON_VERSION

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def declared(pyproject: Path) -> list[str]:
    """The project's `dependencies`."""
    # Python 3.10 has no tomllib, but a TOML array of strings is also a Python list.
    rest = re.split(r"(?m)^dependencies\s*=\s*", pyproject.read_text(encoding="utf-8"))[-1]
    for bracket in re.finditer(r"\]", rest):
        with contextlib.suppress(SyntaxError, ValueError):
            return list(ast.literal_eval(rest[: bracket.end()]))
    raise BoardError(f"can't find the list of dependencies in {pyproject}")


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def applicable(requirements: Iterable[str], machine: str) -> list[str]:
    """The requirements that hold on a guest whose `uname -m` is `machine`, less their markers."""
    environment = {
        "extra": "",
        "implementation_name": "cpython",
        "os_name": "posix",
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": PYTHON_VERSION,
        "python_version": PYTHON_VERSION,
        "sys_platform": "linux",
    }
    chosen = []
    for requirement in requirements:
        specifier, _, marker = (part.strip() for part in requirement.partition(";"))
        try:
            if not marker or _holds(ast.parse(marker, mode="eval").body, environment):
                chosen.append(specifier)
        except (SyntaxError, KeyError, ValueError):
            raise BoardError(f"can't judge the marker in {requirement!r}") from None
    return chosen


def _holds(node: ast.expr, environment: Mapping[str, str]) -> bool:
    match node:
        case ast.BoolOp(op=joiner, values=terms):
            combine = all if isinstance(joiner, ast.And) else any
            return combine(_holds(term, environment) for term in terms)
        case ast.Compare(left=first, ops=[comparison], comparators=[second]):
            left, right = (
                environment[side.id] if isinstance(side, ast.Name) else ast.literal_eval(side)
                for side in (first, second)
            )
            if isinstance(comparison, ast.In | ast.NotIn):
                return (left in right) == isinstance(comparison, ast.In)
            if PYTHON_VERSION in (left, right):
                left, right = _version(left), _version(right)
            return _COMPARISONS[type(comparison)](left, right)
    raise ValueError(node)


def _version(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:2]]
