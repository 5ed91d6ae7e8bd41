"""Structured arrays whose fields are declared once, for NumPy, Numba and mypy alike."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, overload

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Arrays, Floats, Singles

RecordT = TypeVar("RecordT", covariant=True)
KindT = TypeVar("KindT")
Floats2 = Annotated[Floats, 2]
Floats3 = Annotated[Floats, 3]
Floats6 = Annotated[Floats, 6]
Floats7 = Annotated[Floats, 7]
Matrix6 = Annotated[Floats, 6, 6]
_SCALARS: dict[object, str] = {float: "f8", int: "i8", bool: "?", Floats: "f8", Singles: "f4"}


class Records(Protocol[RecordT]):
    """An array of records. In a kernel their fields are attributes; outside, they are columns."""

    dtype: np.dtype[np.void]

    @overload
    def __getitem__(self, key: int) -> RecordT: ...
    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, key: slice | NDArray[Any] | list[Any]) -> "Records[RecordT]": ...
    def __setitem__(self, key: str | slice | NDArray[Any], value: Any) -> None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[RecordT]: ...
    def __array__(self) -> NDArray[Any]: ...
    def copy(self) -> "Records[RecordT]": ...


@cache
def dtype_of(kind: type, **sizes: int) -> np.dtype[np.void]:
    """Return the dtype of a class's annotations.

    A field is a scalar, another such class, or `Annotated[Floats, *shape]`. A length may be the
    name of one of the `sizes`.
    """
    fields: list[Any] = []
    for base in reversed(kind.__mro__):
        for name, hint in vars(base).get("__annotations__", {}).items():
            element, *shape = get_args(hint) if get_origin(hint) is Annotated else (hint,)
            lengths = tuple(sizes.get(length, length) for length in shape)
            fields.append((name, _SCALARS.get(element) or dtype_of(element), lengths))
    return np.dtype(fields, align=True)


def zeros(kind: type[KindT], count: int = 1, **sizes: int) -> Records[KindT]:
    """Return records of zeros. For one, `np.zeros` takes longer to look at the fields."""
    dtype = dtype_of(cast(type, kind), **sizes)
    made = np.frombuffer(bytearray(dtype.itemsize), dtype) if count == 1 else np.zeros(count, dtype)
    return cast("Records[KindT]", made)


def joined(parts: "list[Records[KindT]]") -> Records[KindT]:
    """Return the records end to end."""
    dtype = parts[0].dtype  # `np.concatenate` would compare every field of every part.
    data = bytearray().join(np.asarray(part).tobytes() for part in parts)
    return cast("Records[KindT]", np.frombuffer(data, dtype))


def by_name(some: Records[Any]) -> Arrays:
    """Return a view of each field."""
    return {name: some[name] for name in some.dtype.names or ()}
