"""C++ and Rust names as their authors wrote them."""

from __future__ import annotations

try:
    import multi_demangle
except ImportError:  # it has no wheel for some machines, where names then stay mangled
    multi_demangle = None  # type: ignore[assignment,unused-ignore]


def demangle(name: str, with_parameters: bool = False) -> str:
    name = name.partition("@")[0] or name  # a symbol version
    if not multi_demangle or not name.startswith(("_Z", "_R")):
        return name
    options = multi_demangle.DemangleOptions(return_type=False, parameters=with_parameters)
    return str(multi_demangle.demangle_symbol(name, options=options) or name)
