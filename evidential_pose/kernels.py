"""Compile scalar loops with Numba, and keep the machine code between runs."""

import gc
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial, update_wrapper, wraps
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
KEPT_DAYS = 30
"""For which the kernels of another release stay, unused."""
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}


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
_COMPILER = hashlib.sha256(Path(__file__).read_bytes()).digest(), numba.__version__, sys.version
_ROOT_HALF, _LOG_TWO = int(np.float64(0.5**0.5).view(np.int64)), float(np.log(2))


def _parts(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[object]:
    """Yield a function's instructions, and the constants and kernels that it names."""
    yield code.co_code, code.co_names
    named = [namespace.get(name) for name in code.co_names]
    modules = [vars(value) for value in named if isinstance(value, ModuleType)]
    named += [module.get(name) for module in modules for name in code.co_names]
    for value in (*code.co_consts, *named):
        if isinstance(value, CodeType):
            yield from _parts(value, namespace)
        elif isinstance(value, np.ndarray):
            yield value.dtype, value.shape, value.tobytes()
        elif isinstance(value, partial) and hasattr(value, "__wrapped__"):
            yield _digest(value.__wrapped__)
        elif isinstance(value, int | float | str | tuple | slice | np.generic | np.dtype):
            yield value
        elif isinstance(value, type):
            yield getattr(value, "_fields", None)


@cache
def _digest(function: Callable[..., Any]) -> str:
    """Identify a kernel by all that goes into its machine code, and by nothing else.

    Numba's own check looks at one file: it misses a callee or a constant that has changed in
    another, and compiles anew for a comment.
    """
    parts = [_COMPILER, function.__module__, *_parts(function.__code__, function.__globals__)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _remove_unused(root: Path) -> None:
    for folder in root.glob("[0-9a-f]" * 16):
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
            shutil.rmtree(folder, ignore_errors=True)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """One file for each signature, with a checksum. Numba's own cache runs damaged machine code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, target: Any) -> Path:
        names = [list(getattr(kind, "fields", ())) for kind in signature]  # A named tuple's too.
        key = hashlib.sha256(repr((signature, names, target.magic_tuple())).encode()).hexdigest()
        return _CACHE / _digest(self._function) / f"{self._function.__name__}-{key[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        try:
            data = path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(data[32:]).digest() != data[:32]:
            return None
        with suppress(OSError):
            os.utime(path.parent)
        try:
            saved_for, parts = pickle.loads(data[32:])
        except (AttributeError, ImportError):  # An argument's class has moved since.
            return None
        return compiler.CompileResult._rebuild(context, *parts) if saved_for == signature else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        data = serialize.dumps((signature, result._reduce()))
        path = self._path(signature, result.codegen)
        with suppress(OSError):  # What is cut short, or read while written, fails its checksum.
            _remove_unused(_CACHE)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(data).digest() + data)


class _Unfinished(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that only kernels call. The outermost one optimises it, and makes the machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _callee(function: Callable[..., Any], types: tuple[Any, ...]) -> Any:
    """Compile a kernel for others to call. Numba would finish it, and again in each caller."""
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, _OPTIONS | {"no_cpython_wrapper": True})
    flags.no_compile, library = True, _Unfinished(context.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, types, None, flags, {}, library
    )


def _general(kind: Any) -> Any:
    """Return the type to compile a callee for. A record's arrays are laid out as any other."""
    if isinstance(kind, numba.types.NestedArray):
        return numba.types.Array(kind.dtype, kind.ndim, "C")
    return kind


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """The compiler makes millions of objects, and looking them over takes a tenth of its time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def kernel(function: FunctionT) -> FunctionT:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning.

    Python calls Numba's dispatcher. Another kernel calls the unfinished code, with every argument.
    """
    compiled = numba.jit(**_OPTIONS)(function)
    compiled._cache, compiled.compile = _Cache(function), _seldom_collecting()(compiled.compile)
    entry = update_wrapper(partial(compiled), function)

    @wraps(function)
    def signature(*types: Any) -> Any:
        given = tuple(map(numba.types.unliteral, types))
        return _callee(function, tuple(map(_general, given))).signature.return_type(*given)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = _callee(function, tuple(map(_general, signature.args)))
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, arguments)

    type_callable(entry)(lambda _: signature)
    lower_builtin(entry, numba.types.VarArg(numba.types.Any))(call)
    return cast(FunctionT, entry)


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
