"""Named records in NumPy arrays, and a way to pass a tuple of such tables as one pointer."""

import zlib
from typing import Annotated, Any, Protocol, TypeVar, get_type_hints

import numpy as np
from numba.core import cgutils, types
from numba.core.types.containers import BaseNamedTuple
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    overload,
    register_model,
)

T = TypeVar("T")
R = TypeVar("R", bound="Record")
R_co = TypeVar("R_co", covariant=True)

Long = Annotated[int, "64 bits"]
"""For sums over many requests. A plain `int` field has 32 bits."""

_STORAGE: dict[object, str] = {float: "f8", int: "i4", Long: "i8", bool: "?"}


class Record:
    """A subclass's annotations are the fields of a row. It is never instantiated."""


class Table(Protocol[R_co]):
    """A NumPy array of records, as the type checker should see it."""

    def __getitem__(self, index: int | tuple[int, int], /) -> R_co: ...

    def __len__(self) -> int: ...


def _dtype(record: type) -> np.dtype:
    hints = get_type_hints(record, include_extras=True)
    if shadowed := [name for name in hints if hasattr(np.record, name)]:
        raise TypeError(f"With the JIT off, NumPy's own attributes would hide the fields {shadowed}")
    return np.dtype(
        (np.record, np.dtype([(name, _STORAGE[kind]) for name, kind in hints.items()], align=True))
    )


def new_table(record: type[R], shape: int | tuple[int, int], **columns: Any) -> Any:
    """A table of zeroed records, but for the given columns."""
    table = np.zeros(shape, _dtype(record))
    for name, values in columns.items():
        table[name] = values
    return table


def by_reference(tables: T) -> T:
    """The named tuple itself. Compiled, a pointer to it, so that a call does not copy every table."""
    return tables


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
        """Each call of the engine looks its parts up by type, and hashing every field takes milliseconds."""
        return hash(self.name)


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        if name not in reference.target.fields:
            return None
        field = reference.target[reference.target.fields.index(name)]
        return Reference(field) if isinstance(field, BaseNamedTuple) else field


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    position = reference.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, position)
    is_nested = isinstance(reference.target[position], BaseNamedTuple)
    return address if is_nested else builder.load(address)


@intrinsic
def _on_stack(typing_context: Any, tables: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return Reference(tables)(tables), lower


# Inlined, so that the tuple lives in the caller's stack frame.
@overload(by_reference, inline="always")
def _compiled_by_reference(tables):  # type: ignore[no-untyped-def]  # numba compares the signatures
    return lambda tables: _on_stack(tables)
