"""Compile kernels with numba into one object file, which needs only CPython and the C library to run."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from numba.core import compiler, registry
from numba.core.compiler_lock import global_compiler_lock

from tokenizer_index.native.entry import add_entry, numba_type
from tokenizer_index.native.signatures import Signature

# No allocation, no exceptions from arithmetic, and none of numba's own ways in from Python.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "no_rewrites": True,
}


def object_file(signatures: dict[Callable[..., Any], Signature]) -> bytes:
    """It has a function `kernel_f` for each function `f`."""
    with global_compiler_lock:
        typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
        library = target.codegen().create_library("kernels")
        library.enable_object_caching()
        flags = compiler.Flags()
        registry.cpu_target.options.parse_as_flags(flags, _OPTIONS)
        flags.no_compile = True  # Until all are in the library.
        for function, signature in signatures.items():
            types = tuple(map(numba_type, signature.parameters))
            compiled = compiler.compile_extra(typing, target, _with_callees(function), types, None, flags, {}, library)
            module = library.create_ir_module(function.__name__)
            add_entry(module, f"kernel_{function.__name__}", signature, compiled)
            library.add_ir_module(module)
        code: bytes = library.serialize_using_object_code()[2][0]
    return code


def _with_callees(function: Any) -> FunctionType:
    """A copy of a function, in whose globals the functions that it calls are numba's."""
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    callees = {name: _callee(value) for name, value in named.items() if isinstance(value, FunctionType)}
    return FunctionType(function.__code__, function.__globals__ | callees)


@cache
def _callee(function: FunctionType) -> Any:
    return registry.CPUDispatcher(_with_callees(function), targetoptions=dict(_OPTIONS))
