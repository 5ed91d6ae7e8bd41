import math
import os
import time
from collections import namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidential_pose import kernels

SOURCE = """
import numpy as np
from evidential_pose.geometry import rotations
from evidential_pose.kernels import kernel
WINDOW, TABLE, UNUSED = 62, np.zeros(5000), 1

@kernel
def callee(x):
    return x + WINDOW

def caller(x):
    return [callee(k) * TABLE[k] * rotations.SMALL for k in range(x)]
"""


def digest_of(source):
    exec(source, namespace := {"__name__": __name__})
    return kernels._digest(namespace["caller"])


def test_a_kernel_is_compiled_anew_exactly_when_what_it_uses_changes(monkeypatch):
    before = digest_of(SOURCE)
    assert digest_of("# A comment\n" + SOURCE.replace(", 1", ", 2") + "class Other: ...") == before
    edits = {"62": "64", "x + ": "x - ", "np.zeros(5000)": "np.eye(1, 5000, 2500)[0]"}
    for old, new in edits.items():
        assert digest_of(SOURCE.replace(old, new)) != before
    monkeypatch.setattr("evidential_pose.geometry.rotations.SMALL", 0.5)
    assert digest_of(SOURCE) != before


def test_with_no_home_to_write_to_the_kernels_are_still_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert kernels._cache_root() == kernels._cache_root()
    assert str(kernels._cache_root()).startswith(f"{tmp_path}/evidential_pose-")


@given(st.floats(1e-300, 1e300))
def test_the_quick_log_is_the_log(x):
    assert kernels.quick_log(x) == pytest.approx(math.log(x), abs=1e-10)


def doubled(x):
    return 2 * x


def compiles():
    """Say whether a new process would compile the kernel."""
    fresh = kernels.kernel(doubled)
    assert fresh(21) == 42
    return bool(fresh.func.stats.cache_misses)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:500] + bytes(500) + data[1000:]],
)
def test_a_damaged_cache_is_compiled_anew(tmp_path, monkeypatch, spoil):
    monkeypatch.setattr(kernels, "_CACHE", tmp_path)
    assert (compiles(), compiles()) == (True, False)
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(spoil(file.read_bytes()))
    assert (compiles(), compiles()) == (True, False)
    file.unlink()
    file.mkdir()  # As on a full disk, it can be neither read nor written.
    assert compiles()


def first_of(pair):
    return pair.first


def test_a_named_tuple_whose_fields_have_moved_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_CACHE", tmp_path)
    for names in ("first second", "second first"):
        kind = namedtuple("Pair", names)
        assert kernels.kernel(first_of)(kind(first=1.0, second=2.0)) == 1.0
    assert len([*tmp_path.glob("*/*")]) == 2


def test_only_our_own_long_unused_caches_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_CACHE", tmp_path)
    old, recent, foreign = (tmp_path / name for name in ("a" * 16, "b" * 16, "other"))
    for folder, days in ((old, 40), (recent, 20), (foreign, 40)):
        folder.mkdir()
        os.utime(folder, (time.time() - days * 86400,) * 2)
    assert compiles()
    assert [folder.exists() for folder in (old, recent, foreign)] == [False, True, True]
