"""Compile scalar loops with Numba, and keep the machine code between runs."""

import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, compiler, serialize

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
KEPT_DAYS = 30
"""For which the kernels of another release stay, unused."""


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)


def _cache_root() -> Path:
    """Return a folder of the user's, which also serves an install that is read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    root = Path(numba.config.CACHE_DIR or Path(home, "evidential_pose"))
    if not _is_writable(root):  # As in a container whose user has no home.
        root = Path(tempfile.gettempdir(), f"evidential_pose-{os.getuid()}")
        if not _is_writable(root) or root.lstat().st_uid != os.getuid():  # The cache holds code.
            root = Path(tempfile.mkdtemp())
    return root


_CACHE = _cache_root()
_DIGESTS: dict[str, str] = {}
"""By module."""
_ROOT_HALF, _LOG_TWO = int(np.float64(0.5**0.5).view(np.int64)), float(np.log(2))


def _digest(namespace: Mapping[str, Any]) -> str:
    """Identify a module by its source, and by the constants and kernels that it has imported.

    Numba's own check looks at one file, and so keeps a kernel whose callee or constant has changed
    in another.
    """
    digest = hashlib.sha256(Path(namespace["__file__"]).read_bytes())
    for value in namespace.values():
        if isinstance(value, int | float | tuple | np.ndarray | np.dtype):
            digest.update(repr(value).encode())
        elif module := getattr(value, "__module__", None) or getattr(value, "__name__", None):
            digest.update(_DIGESTS.get(module, "").encode())
    return digest.hexdigest()[:16]


@cache
def _remove_unused(root: Path) -> None:
    for folder in root.glob("[0-9a-f]" * 16):
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
            shutil.rmtree(folder, ignore_errors=True)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """One file for each signature, with a checksum. Numba's own cache runs damaged machine code."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._name = folder, f"{function.__name__}-{function.__code__.co_firstlineno}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((signature, codegen.magic_tuple(), numba.__version__, sys.version))
        return self._folder / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            data = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(data[32:]).digest() != data[:32]:
            return None
        with suppress(OSError):
            os.utime(self._folder)
        saved_for, parts = pickle.loads(data[32:])
        return compiler.CompileResult._rebuild(context, *parts) if saved_for == signature else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        data = serialize.dumps((signature, result._reduce()))
        with suppress(OSError):  # What is cut short, or read while written, fails its checksum.
            _remove_unused(self._folder.parent)
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(signature, result.codegen).write_bytes(hashlib.sha256(data).digest() + data)


def kernel(function: FunctionT) -> FunctionT:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    options = {
        "error_model": "numpy",
        "forceinline": True,
        "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    }
    module = function.__module__
    if module not in _DIGESTS:
        _DIGESTS[module] = _digest(function.__globals__)
    compiled = numba.njit(nogil=True, **options)(function)
    compiled._cache = _Cache(_CACHE / _DIGESTS[module], function)
    return cast(FunctionT, compiled)


@kernel
def quick_log(x: float) -> float:
    """Return the log of a positive number to 1e-10. A loop need make no call for it."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = 2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11)))))
    return float(power * _LOG_TWO + s * series)
