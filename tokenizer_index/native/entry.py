"""The way from Python into a kernel, written in LLVM's IR: check each argument, call, and make an object of the result.

numba's own way in needs numba loaded, and takes microseconds to tell the type of a named tuple.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types

from tokenizer_index.native.signatures import CONSTANTS, Array, List, Parameter, Signature, Tuple

_INT, _LONG, _SIZE, _POINTER = ir.IntType(32), ir.IntType(64), cgutils.intp_t, cgutils.voidptr_t
_NULL = _POINTER(None)

# PyArrayObject, as far as numpy's ABI fixes it. An object's header ends with its type.
_HEADER = ir.ArrayType(ir.IntType(8), object.__basicsize__ - np.dtype(np.intp).itemsize)
_NDARRAY = ir.LiteralStructType([_HEADER, _POINTER, _POINTER, _INT, _SIZE.as_pointer(), *[_POINTER] * 3, _INT])
_TYPE, _DATA, _AXES, _SHAPE, _DTYPE, _FLAGS = 1, 2, 3, 4, 7, 8
_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_PY_EQ = 2


def numba_type(parameter: Parameter) -> Any:
    match parameter:
        case Array(dtype, axes, is_written):
            return types.Array(from_dtype(np.dtype(dtype)), axes, "C", readonly=not is_written)
        case Tuple(fields, named):
            return types.BaseTuple.from_types([numba_type(field) for field in fields], named)
        case List(item):
            return types.Array(numba_type(item), 1, "C", readonly=True)
    return types.boolean if parameter is bool else types.int64


def add_entry(module: ir.Module, name: str, signature: Signature, compiled: Any) -> None:
    """A function with CPython's METH_FASTCALL convention, whose `self` is a tuple that begins with `CONSTANTS`."""
    context, result_type = compiled.target_context, compiled.signature.return_type
    function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _SIZE]), name)
    for attribute in "noinline", "optnone":  # To optimise it would take longer than it ever saves.
        function.attributes.add(attribute)
    entry = _Entry(context, function)
    code, (_, objects, count) = entry.code, function.args
    entry.require(code.icmp_signed("==", count, _SIZE(len(signature.parameters))))
    values = [
        entry.unbox(parameter, code.load(cgutils.gep(code, objects, at)))
        for at, parameter in enumerate(signature.parameters)
    ]
    entry.require(cgutils.is_null(code, entry.call("PyErr_Occurred", _POINTER)))  # From an int or a bool.

    thread = entry.call("PyEval_SaveThread", _POINTER) if signature.releases_gil else None
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(code, callee, result_type, compiled.signature.args, values)
    if thread:
        entry.call("PyEval_RestoreThread", ir.VoidType(), thread)
    with cgutils.if_unlikely(code, status.is_error):  # Only under NUMBA_BOUNDSCHECK.
        entry.fail("IndexError", "an index is out of bounds")
    entry.finish(entry.box(result_type, result))


class _Entry:
    def __init__(self, context: Any, function: ir.Function) -> None:
        self._context, self._function = context, function
        self.code = ir.IRBuilder(function.append_basic_block())
        self._list_memory = cgutils.alloca_once_value(self.code, _NULL)
        self._constants: dict[str, ir.Value] = {}
        for at, name in enumerate(CONSTANTS):
            self._constants[name] = self.call("PyTuple_GetItem", _POINTER, function.args[0], _SIZE(at))
        self._refusal = function.append_basic_block()
        with self.code.goto_block(self._refusal):
            self.fail("TypeError", "an argument is not of the kernel's one type, or is not contiguous or writeable")

    def call(self, name: str, returned: ir.Type, *arguments: ir.Value) -> ir.Value:
        """A function of CPython's."""
        kind = ir.FunctionType(returned, [each.type for each in arguments])
        return self.code.call(cgutils.get_or_insert_function(self.code.module, kind, name), arguments)

    def require(self, condition: ir.Value) -> None:
        onwards = self._function.append_basic_block()
        self.code.cbranch(condition, onwards, self._refusal)
        self.code.position_at_end(onwards)

    def fail(self, error: str, problem: str) -> None:
        message = self._context.insert_const_string(self.code.module, f"{self._function.name}: {problem}")
        self.call("PyErr_SetString", ir.VoidType(), self._constants[error], message)
        self.finish(_NULL)

    def finish(self, result: ir.Value) -> None:
        self.call("PyMem_Free", ir.VoidType(), self.code.load(self._list_memory))
        self.code.ret(result)

    def unbox(self, parameter: Parameter, given: ir.Value) -> ir.Value:
        code = self.code
        match parameter:
            case Array(is_bytes=True):
                size = self.call("PyBytes_Size", _SIZE, given)
                self.require(code.icmp_signed(">=", size, _SIZE(0)))
                length = code.sdiv(size, _SIZE(np.dtype(parameter.dtype).itemsize))
                return self._array(parameter, self.call("PyBytes_AsString", _POINTER, given), [length])
            case Array():
                return self._unbox_ndarray(parameter, given)
            case Tuple(fields):
                self.require(code.icmp_signed("==", self.call("PyTuple_Size", _SIZE, given), _SIZE(len(fields))))
                items = [self.call("PyTuple_GetItem", _POINTER, given, _SIZE(at)) for at in range(len(fields))]
                return self._context.make_tuple(code, numba_type(parameter), list(map(self.unbox, fields, items)))
            case List():
                return self._unbox_list(parameter, given)
        if parameter is bool:
            return cgutils.is_true(code, self.call("PyObject_IsTrue", _INT, given))
        return self.call("PyLong_AsLongLong", _LONG, given)

    def box(self, kind: Any, value: ir.Value) -> ir.Value:
        if kind == types.none:
            self.call("Py_IncRef", ir.VoidType(), self._constants["None"])
            return self._constants["None"]
        if kind == types.boolean:
            return self._context.get_python_api(self.code).bool_from_bool(value)
        is_tuple = isinstance(kind, types.BaseTuple)
        parts = zip(kind, cgutils.unpack_tuple(self.code, value), strict=True) if is_tuple else [(kind, value)]
        numbers = [self._context.cast(self.code, part, its_kind, types.int64) for its_kind, part in parts]
        layout = self._context.insert_const_string(self.code.module, "L" * len(numbers))
        build = ir.FunctionType(_POINTER, [_POINTER], var_arg=True)
        function = cgutils.get_or_insert_function(self.code.module, build, "Py_BuildValue")
        return self.code.call(function, [layout, *numbers])

    def _unbox_ndarray(self, array: Array, given: ir.Value) -> ir.Value:
        code, fields = self.code, self.code.bitcast(given, _NDARRAY.as_pointer())

        def field(number: int) -> ir.Value:
            return code.load(cgutils.gep(code, fields, 0, number))

        self.require(
            cgutils.is_true(code, self.call("PyType_IsSubtype", _INT, field(_TYPE), self._constants["ndarray"]))
        )
        is_equal = self.call(
            "PyObject_RichCompareBool", _INT, field(_DTYPE), self._constants[array.dtype], _INT(_PY_EQ)
        )
        flags = _INT(_CONTIGUOUS | _ALIGNED | _WRITEABLE * array.is_written)
        expected = (is_equal, _INT(1)), (field(_AXES), _INT(array.axes)), (code.and_(field(_FLAGS), flags), flags)
        for found, wanted in expected:
            self.require(code.icmp_signed("==", found, wanted))
        shape = [code.load(cgutils.gep(code, field(_SHAPE), axis)) for axis in range(array.axes)]
        return self._array(array, field(_DATA), shape)

    def _unbox_list(self, parameter: List, given: ir.Value) -> ir.Value:
        """As an array of its items. A kernel takes at most one list."""
        code, context, item_type = self.code, self._context, numba_type(parameter.item)
        length, stored_as = self.call("PyList_Size", _SIZE, given), context.get_data_type(item_type)
        self.require(code.icmp_signed(">=", length, _SIZE(0)))
        memory = self.call("PyMem_Malloc", _POINTER, code.mul(length, _SIZE(context.get_abi_sizeof(stored_as))))
        self.require(cgutils.is_not_null(code, memory))
        code.store(memory, self._list_memory)
        with cgutils.for_range(code, length) as loop:
            item = self.unbox(parameter.item, self.call("PyList_GetItem", _POINTER, given, loop.index))
            place = cgutils.gep(code, code.bitcast(memory, stored_as.as_pointer()), loop.index)
            context.pack_value(code, item_type, item, place)
        return self._array(parameter, memory, [length])

    def _array(self, parameter: Array | List, data: ir.Value, shape: list[ir.Value]) -> ir.Value:
        code, context, kind = self.code, self._context, numba_type(parameter)
        element, array = context.get_data_type(kind.dtype), context.make_array(kind)(context, code)
        size = _SIZE(context.get_abi_sizeof(element))
        strides = [*(code.mul(length, size) for length in shape[1:]), size]
        context.populate_array(
            array,
            data=code.bitcast(data, element.as_pointer()),
            shape=shape,
            strides=strides,
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()
