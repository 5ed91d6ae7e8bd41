import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidential_pose import kernels


def test_a_change_to_any_source_file_leaves_the_compiled_kernels_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "__file__", str(tmp_path / "kernels.py"))
    source = tmp_path / "runtime" / "track" / "records.py"
    source.parent.mkdir(parents=True)
    source.write_text("WINDOW = 62\n")
    before = kernels._cache_folder()
    assert kernels._cache_folder() == before
    source.write_text("WINDOW = 64\n")
    assert kernels._cache_folder() != before


def test_with_no_home_to_write_to_the_kernels_are_still_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert kernels._cache_folder() == kernels._cache_folder()
    assert kernels._cache_folder().startswith(f"{tmp_path}/evidential_pose-")


@given(st.floats(1e-300, 1e300))
def test_the_quick_log_is_the_log(x):
    assert kernels.quick_log(x) == pytest.approx(math.log(x), abs=1e-10)
