"""Keep the machine code of a module's kernels in a file, and make built-in functions of it."""

from __future__ import annotations

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from tokenizer_index.native.signatures import CONSTANTS, Signature, parameters_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

_METH_FASTCALL = 0x80
_DIGEST_BYTES = 32
_SETTINGS = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX", "NUMBA_BOUNDSCHECK", "NUMBA_OPT"


class _Kernel:
    """`__call__` is a slot, so that once it holds the built-in function, a call passes through no Python."""

    __slots__ = ("__call__", "function", "releases_gil")

    def __init__(self, function: Callable[..., Any], *, releases_gil: bool) -> None:
        self.function, self.releases_gil = function, releases_gil
        self.__call__: Callable[..., Any] = self._first_call
        _kernels_in[function.__module__].append(self)

    def _first_call(self, *arguments: Any) -> Any:
        load(sys.modules[self.function.__module__])
        return self.__call__(*arguments)


_kernels_in: defaultdict[str, list[_Kernel]] = defaultdict(list)


def kernel(function: _Function) -> _Function:
    """It may call plain functions of its own module, which are compiled with it. It cannot allocate."""
    return cast(_Function, _Kernel(function, releases_gil=False))


def nogil_kernel(function: _Function) -> _Function:
    return cast(_Function, _Kernel(function, releases_gil=True))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def load(module: ModuleType) -> None:
    """Make all its kernels ready, so that none is compiled in the middle of an output."""
    from llvmlite import binding as llvm

    kernels = _kernels_in[module.__name__]
    signatures = {each.function: Signature(parameters_of(each.function), each.releases_gil) for each in kernels}
    code = _machine_code(module, signatures)

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()

    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    for each in kernels:
        name = each.function.__name__
        method = _MethodDef(name.encode(), engine.get_function_address(f"kernel_{name}"), _METH_FASTCALL, None)
        # The function gets this tuple as its `self`, and so keeps its own code and definition alive.
        each.__call__ = new_builtin(ctypes.addressof(method), (*CONSTANTS.values(), engine, method), None)


def _machine_code(module: ModuleType, signatures: dict[Callable[..., Any], Signature]) -> bytes:
    """A kept file begins with a digest of the rest: to load one that is cut short would crash the process."""
    source, paths = Path(str(module.__file__)), []
    with suppress(OSError):  # Nothing is kept for a program that is zipped or frozen, and has no source files.
        name = f"{source.stem}.{_fingerprint(module, signatures)}.kernels"
        paths = [folder / name for folder in _folders(source)]
    for path in paths:
        with suppress(OSError):
            kept = path.read_bytes()
            if sha256(code := kept[_DIGEST_BYTES:]).digest() == kept[:_DIGEST_BYTES]:
                return code

    from tokenizer_index.native.compiling import object_file

    code = object_file(signatures)
    for path in paths:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(sha256(code).digest() + code)
            break
    return code


def _folders(source: Path) -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 Path's raises with no home.
    return [source.parent / "__pycache__", Path(users, "constrain")]


def _fingerprint(module: ModuleType, signatures: dict[Callable[..., Any], Signature]) -> str:
    """Of all that the machine code depends on. A kernel's module may have imported some of its numbers."""
    from llvmlite import binding as llvm

    sources = [path.read_bytes() for path in (Path(str(module.__file__)), *sorted(Path(__file__).parent.glob("*.py")))]
    numbers = {name: value for name, value in vars(module).items() if isinstance(value, int | float)}
    python = sys.implementation.cache_tag, object.__basicsize__, llvm.get_process_triple(), llvm.llvm_version_info
    settings = [os.environ.get(name) for name in _SETTINGS]
    if os.environ.get("NUMBA_CPU_NAME") != "generic":
        with suppress(RuntimeError):  # LLVM cannot list the features of every processor.
            settings += [llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]
    facts = repr((list(signatures.values()), numbers, python, settings))
    return sha256(b"".join([*sources, facts.encode()])).hexdigest()[:24]
