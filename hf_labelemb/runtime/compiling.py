"""How the runtime's loops become machine code: through numba, once, and from then on out of its cache on disk."""

import math
from collections.abc import Callable
from functools import partial
from inspect import getmembers, isfunction
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import overload, register_jitable

from hf_labelemb.models import equations

Function = TypeVar("Function", bound=Callable[..., Any])
# In compiled code `int` leaves an unsigned number unsigned, and each constant argument would be compiled for anew.
signed: Any = np.int64

overload(equations.relu)(lambda value: lambda value: max(value, 0))
overload(equations.at_least)(lambda value, floor: lambda value, floor: max(value, floor))
overload(equations.log)(lambda value: lambda value: math.log(value))
for _name, _equation in getmembers(equations, isfunction):
    if _name not in ("relu", "at_least", "log"):
        register_jitable(_equation)

# numba notices changes only to a function's own file, and would go on using the old code of those that it calls.
_SOURCES = [Path(equations.__file__), *sorted(Path(__file__).parent.glob("compil*.py"))]
_EDITION = crc32(b"".join(path.read_bytes() for path in _SOURCES))
# Sums may be reordered so as to use vector instructions. The order is the same for a text in any batch.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}


def compiled(function: Function) -> Function:
    """Compile a function on its first call. It runs without the GIL."""
    function.__qualname__ += f"_{_EDITION:08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder that can be written to, so each process compiles
        return numba.njit(**_OPTIONS)(function)


def inner(function: Function) -> Function:
    """Compile a function as part of its callers."""
    return register_jitable(**_OPTIONS)(function)


def for_tokens(function: Any, *boxes: "Box") -> Callable[[np.ndarray, np.ndarray], Any]:
    """A compiled function of `boxes` and a batch of tokens, without the check of types that doubles a short call.

    The ids must be a contiguous array of uint32, and the lengths one of uint64.
    """
    types = (*map(numba.typeof, boxes), numba.uint32[::1], numba.uint64[::1])
    return partial(function.compile(types), *boxes)


@structref.register
class _BoxType(numba.types.StructRef):
    pass


class Box(structref.StructRefProxy):
    """Holds a named tuple as `value` for compiled code, which would otherwise convert each array on every call."""

    value: Any


structref.define_proxy(Box, _BoxType, ["value"])


@compiled
def boxed(value: Any) -> Box:
    return Box(value)
