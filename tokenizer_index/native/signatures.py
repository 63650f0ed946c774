"""A kernel has one signature, which is its annotations. A call with any other types raises TypeError.

It takes ints, bools, bytes, C-contiguous arrays, and tuples and lists of those. It returns None, an int, a bool or a
tuple of ints. An array has one axis and is only read, unless it is marked: `Out[Matrix[Ints]]`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

_Array = TypeVar("_Array")

Matrix: TypeAlias = Annotated[_Array, "two axes"]
Out: TypeAlias = Annotated[_Array, "written"]
Words: TypeAlias = Annotated[bytes, "int32"]
"""Bytes that the kernel reads as native int32s."""


class Array(NamedTuple):
    dtype: str
    axes: int = 1
    is_written: bool = False
    is_bytes: bool = False


class Tuple(NamedTuple):
    fields: tuple[Parameter, ...]
    named: type | None = None


class List(NamedTuple):
    item: Parameter


Parameter: TypeAlias = type[int] | type[bool] | Array | Tuple | List


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    releases_gil: bool


def parameters_of(annotated: Callable[..., Any]) -> tuple[Parameter, ...]:
    """Those of a function, or the fields of a named tuple."""
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(_parameter(hint) for name, hint in hints.items() if name != "return")


def _parameter(hint: Any) -> Parameter:
    hint, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
    if hint in (int, bool):
        return int if hint is int else bool
    if hint is bytes:
        return Array("int32" if "int32" in marks else "uint8", is_bytes=True)
    if hasattr(hint, "_fields"):
        return Tuple(parameters_of(hint), hint)
    if get_origin(hint) is tuple:
        return Tuple(tuple(map(_parameter, get_args(hint))))
    if get_origin(hint) is list:
        return List(_parameter(*get_args(hint)))
    while get_args(hint):  # The element type is the last and innermost argument of an NDArray.
        hint = get_args(hint)[-1]
    return Array(np.dtype(hint).name, 1 + ("two axes" in marks), "written" in marks)


DTYPES = "uint8", "int16", "int32", "int64", "uint64", "float64"

CONSTANTS: dict[str, object] = {
    "ndarray": np.ndarray,
    "TypeError": TypeError,
    "IndexError": IndexError,
    "None": None,
    **{name: np.dtype(name) for name in DTYPES},
}
"""The objects that machine code needs. Their addresses differ in each process, so it is handed them in this order."""
