"""Compiles the functions that `compiled` marks, and keeps their machine code on disk.

This is the only file that uses numba's internals, which is why pyproject.toml caps its version.
"""

import hashlib
import pickle
import sys
import threading
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import (
    caching,
    cgutils,
    codegen,
    compiler,
    compiler_machinery,
    lowering,
    serialize,
    typed_passes,
    types,
)
from numba.core.types.containers import BaseNamedTuple, BaseTuple, UniTuple
from numba.core.typing.templates import AttributeTemplate, signature

from perfmodel.cache import code_folder, load_cached, store_cached
from perfmodel.sim.compiled import RecordClass, by_reference, prefetch, record_at

# Python allocates every table before the run, so compiled code needs no reference counting, which
# would otherwise cost more than the simulation itself.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_making = threading.Lock()


def dispatcher(function: Any) -> Any:
    with _making:
        if not hasattr(function, "dispatcher"):
            function.dispatcher = (_entry if function.compiled_as == "entry" else _callee)(function)
    return function.dispatcher


def _entry(function: Any) -> Any:
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    # A user's file may call into files that we cannot watch, and a closure's name does not say what it holds.
    if str(function.__module__).startswith(f"{__package__}.") and not function.__closure__:
        compiled._cache = _CodeCache(f"{function.__module__}.{function.__qualname__}", code_folder())
    return compiled


def _callee(function: Any) -> Any:
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(pipeline_class=_CalleeCompiler, **bare, **_OPTIONS)(getattr(function, "loop", function))


_typeof_unmarked = extending.typeof_impl.dispatch(FunctionType)


@extending.typeof_impl.register(FunctionType)
def _typeof_function(function: Any, context: Any) -> Any:
    if hasattr(function, "compiled_as"):
        return types.Dispatcher(dispatcher(function))
    return _typeof_unmarked(function, context)


class _CalleeCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        (pipeline,) = super().define_pipelines()
        swaps = {typed_passes.NativeLowering: _ForwardLowering}
        pipeline.passes = [(swaps.get(each, each), about) for each, about in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


class _ForwardIndexing(lowering.Lower):
    """The engine never counts from the end of an array, so it need not test each index for a minus sign."""

    def lower_getitem(self, result: Any, expr: Any, value: Any, index: Any, sig: Any) -> Any:
        return super().lower_getitem(result, expr, value, index, _unsigned(sig))

    def lower_setitem(self, target: Any, index: Any, value: Any, sig: Any) -> Any:
        return super().lower_setitem(target, index, value, _unsigned(sig))


def _unsigned(sig: Any) -> Any:
    array, index, *value = sig.args
    if not isinstance(array, types.Array):
        return sig
    unsigned = UniTuple(types.uintp, len(index)) if isinstance(index, BaseTuple) else types.uintp
    return sig.replace(args=(array, unsigned, *value))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _ForwardLowering(typed_passes.NativeLowering):
    _name, lowering_class = "perfmodel_lowering", _ForwardIndexing


class _CalleeLibrary(codegen.JITCodeLibrary):
    """Holds LLVM's source form until an entry links it in.

    numba would optimise each function and make its machine code, and do that again inside each caller.
    """

    _shared_module: Any
    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            libraries = [self]
            for library in libraries:
                if isinstance(library, _CalleeLibrary):
                    libraries += [
                        each for each in dict.fromkeys(library._linking_libraries) if each not in libraries
                    ]
            module = self._final_module.clone()
            # numba's own functions are linked only if something already refers to them, so they go last.
            for library in sorted(libraries[1:], key=lambda each: not isinstance(each, _CalleeLibrary)):
                is_ours = isinstance(library, _CalleeLibrary)
                module.link_in(library._final_module if is_ours else library._get_module_for_linking(), True)
            own = {each.name for each in self._final_module.functions if not each.is_declaration}
            for function in module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    # LLVM inlines a private function that has one caller, and may drop its unused arguments.
                    # An "internal" one would keep its symbol, to which a later library's calls could bind.
                    function.linkage = "linkonce_odr" if function.name in own else "private"
            self._shared_module = module
        return self._shared_module


class _Address(int):
    """Of a part's or a hook's machine code. One compiled loop thus serves every policy."""

    _numba_type_: Any


class _AddressType(types.Callable, types.Opaque):
    def __init__(self, returns: Any) -> None:
        self.returns = returns
        super().__init__(f"Address[{returns}]")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return signature(self.returns, arguments[0], types.int64, recvr=self)

    def get_call_signatures(self) -> Any:
        return (), False

    def get_impl_key(self, sig: Any) -> Any:
        return _Address


extending.register_model(_AddressType)(extending.models.OpaqueModel)
extending.typeof_impl.register(_Address, lambda address, context: address._numba_type_)
extending.unbox(_AddressType)(lambda kind, value, c: extending.NativeValue(c.pyapi.long_as_voidptr(value)))


@extending.lower_builtin(_Address, _AddressType, types.Any, types.int64)
def _call_address(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
    convention, kinds = context.call_conv, sig.args[1:]
    function = builder.bitcast(
        arguments[0], convention.get_function_type(sig.return_type, kinds).as_pointer()
    )
    status, result = convention.call_function(builder, function, sig.return_type, kinds, arguments[1:])
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def address_of(function: Any, sim_type: Any, returns: Any) -> int:
    """Compile a function of (sim, int), whose result has the type of the value `returns`."""
    compiled = dispatcher(function)
    known = vars(compiled).setdefault("addresses", {})
    if (key := (id(sim_type), repr(returns))) not in known:
        sig = numba.typeof(returns)(Reference(sim_type), types.int64)
        compiled.compile(sig)
        result = compiled.overloads[sig.args]
        if result.signature != sig:
            raise TypeError("it is used for two roles that return different things")
        address = _Address(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
        address._numba_type_ = _AddressType(sig.return_type)
        known[key] = address
    return known[key]


def applied(function: Any, tables: Any) -> Callable[[int], Any]:
    """A function of (tables, int), compiled and given its first argument."""
    return partial(dispatcher(function).compile((type_of(tables), types.int64)), tables)


_types: dict[Any, Any] = {}


def type_of(tables: Any) -> Any:
    """`numba.typeof`, which takes longer than a short run does."""
    if (key := _outline(tables)) not in _types:
        _types.setdefault(key, numba.typeof(tables))
    return _types[key]


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_outline, value)
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.ndim,
            value.flags.c_contiguous,
            value.flags.f_contiguous,
            value.flags.writeable,
        )
    return type(value)


class _CodeCache(caching.NullCache):
    """One checksummed file for each signature, in numba's own serialisation.

    numba's cache would run damaged machine code, fail on a full disk, and let two processes race for the
    numbers in its index.
    """

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        content = load_cached(self._path(sig, target_context.codegen()))
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(content)) if content else None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # Those are addresses in this process.
            store_cached(self._path(sig, cres.codegen), serialize.dumps(cres._reduce()))

    def _path(self, sig: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__
        key = repr((str(sig), codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK))
        return self._folder / f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.code"


class Reference(types.Type):
    """numba's type for what `by_reference` returns. A nested named tuple is read as another one."""

    def __init__(self, target: Any) -> None:
        self.target = target
        # numba tells function types apart by name, so the name must depend on every field's type.
        super().__init__(f"Reference[{target.instance_class.__name__}_{zlib.crc32(str(target).encode()):x}]")

    @property
    def key(self) -> Any:
        return self.target

    def __hash__(self) -> int:
        """The compiler looks types up all the time, and hashing every field takes milliseconds."""
        return hash(self.name)


@extending.register_model(Reference)
class _ReferenceModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@extending.infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        if name not in reference.target.fields:
            return None
        field = reference.target[reference.target.fields.index(name)]
        return Reference(field) if isinstance(field, BaseNamedTuple) else field


@extending.lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    position = reference.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, position)
    is_nested = isinstance(reference.target[position], BaseNamedTuple)
    return address if is_nested else _load_constant(builder, address)


def _load_constant(builder: Any, address: Any) -> Any:
    """Tells LLVM that no store changes it, or it would look up each table again after every write."""
    kind = address.type.pointee
    if not isinstance(kind, ir.Aggregate):
        value = builder.load(address)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    whole = kind(ir.Undefined)
    for at in range(len(kind.elements)):
        whole = builder.insert_value(
            whole, _load_constant(builder, cgutils.gep_inbounds(builder, address, 0, at)), at
        )
    return whole


@extending.intrinsic
def _on_stack(typing_context: Any, tables: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        pointer = cgutils.alloca_once_value(builder, arguments[0])
        # An empty barrier, which keeps the constant loads from moving ahead of that store.
        same = ir.FunctionType(pointer.type, [pointer.type])
        return builder.asm(same, "", "=r,0,~{memory}", [pointer], side_effect=True)

    return Reference(tables)(tables), lower


# Inlined, so that the tuple lives in the caller's stack frame.
@extending.overload(by_reference, inline="always")
def _compiled_by_reference(tables):  # type: ignore[no-untyped-def]  # numba compares the signatures
    return lambda tables: _on_stack(tables)


class _RecordClassType(types.Dummy):
    def __init__(self, kind: RecordClass, *_: Any) -> None:
        self.record, self.class_key = numba.from_dtype(kind.dtype), kind.class_key
        super().__init__(f"RecordClass_{kind.class_key:x}")


extending.typeof_impl.register(RecordClass, _RecordClassType)
extending.register_model(_RecordClassType)(extending.models.OpaqueModel)
extending.type_callable(record_at)(lambda context: lambda memory, offset, kind: kind.record)


@extending.overload_attribute(_RecordClassType, "class_key")
def _compiled_key(kind):  # type: ignore[no-untyped-def]
    key = kind.class_key
    return lambda kind: key


@extending.lower_builtin(record_at, types.Array, types.int64, _RecordClassType)
def _compiled_record_at(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
    memory = context.make_array(sig.args[0])(context, builder, arguments[0])
    return cgutils.pointer_add(builder, memory.data, arguments[1], context.get_value_type(sig.return_type))


extending.type_callable(prefetch)(lambda context: lambda record: types.none)


@extending.lower_builtin(prefetch, types.Record)
def _compiled_prefetch(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
    address, options = (
        builder.bitcast(arguments[0], cgutils.voidptr_t),
        [cgutils.int32_t(each) for each in (1, 3, 1)],
    )
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in (address, *options)])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *options]
    )
    return context.get_dummy_value()
