"""Names for the array types that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]
Records = NDArray[Any]
"""A structured array, whose dtype names the fields."""
Record = Any
"""One of its elements. In a kernel the fields are attributes."""

NS_PER_SECOND = 1_000_000_000


def by_name(some: Records) -> Arrays:
    """Return views of each field."""
    return {name: some[name] for name in some.dtype.names or ()}


def records(count: int, kind: np.dtype[np.void]) -> Records:
    """Return records of zeros. For one, `np.zeros` takes longer to look at the fields."""
    return np.frombuffer(bytearray(kind.itemsize), kind) if count == 1 else np.zeros(count, kind)
