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
