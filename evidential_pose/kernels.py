"""Compile scalar loops with Numba, and keep the machine code between runs."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def _cache_folder() -> str:
    """Return a folder named after the package's source.

    Numba's own check looks at one file, and so keeps a kernel whose callee or constant has changed
    in another. The user's cache also serves an install that is read-only.
    """
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    root = numba.config.CACHE_DIR or Path(home, "evidential_pose")
    return str(Path(root, digest.hexdigest()[:16]))


_CACHE = _cache_folder()


def kernel(function: FunctionT) -> FunctionT:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    options = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE
    try:
        return cast(FunctionT, numba.njit(cache=True, nogil=True, **options)(function))
    finally:
        numba.config.CACHE_DIR = theirs
