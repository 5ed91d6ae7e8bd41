import dataclasses
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from support import ROOT

import evidential_pose as ep
from evidential_pose.errors import ModelError, OutputError
from evidential_pose.files import atomic_path


def test_a_model_comes_back_whole(pose_model, tmp_path):
    pose_model.save(tmp_path / "copy")
    copy = ep.load_model(tmp_path / "copy")
    assert (copy.manifest, copy.graph) == (pose_model.manifest, pose_model.graph)
    np.testing.assert_equal(
        (copy.calibration, copy.holdout), (pose_model.calibration, pose_model.holdout)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_the_graph_holds_no_path_of_the_training_machine(pose_model):
    assert str(ROOT).encode() not in pose_model.graph


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:],
        lambda data: pickle.dumps({"weights": 1}),
    ],
)
def test_a_damaged_file_is_refused_by_name(pose_model_path, tmp_path, spoil):
    (tmp_path / "bad.model").write_bytes(spoil(pose_model_path.read_bytes()))
    with pytest.raises(ModelError, match=r"bad\.model is damaged"):
        ep.load_model(tmp_path / "bad.model")


def test_a_pickle_inside_the_archive_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with (
        zipfile.ZipFile(tmp_path / "trap", "w") as archive,
        archive.open("manifest.npy", "w") as file,
    ):
        np.save(file, np.array([Trap()]))
    with pytest.raises(ModelError):
        ep.load_model(tmp_path / "trap")
    assert not (tmp_path / "sprung").exists()


def test_a_newer_file_asks_for_an_upgrade(pose_model, tmp_path):
    manifest = pose_model.manifest.model_copy(update={"format_version": 99})
    dataclasses.replace(pose_model, manifest=manifest).save(tmp_path / "new.model")
    with pytest.raises(ModelError, match=r"new\.model has the newer model format 99.*upgrade"):
        ep.load_model(tmp_path / "new.model")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(OutputError, match="No space"), atomic_path(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_impossible_holdout_is_refused(pose_model, tmp_path):
    path = tmp_path / "odd.model"
    dataclasses.replace(pose_model, holdout=pose_model.holdout._replace(stride=0.0)).save(path)
    with pytest.raises(ModelError, match="damaged"):
        ep.load_model(path)


def test_a_graph_that_does_not_fit_its_manifest_is_refused():
    model, other = (
        ep.load_model(ROOT / f"test/data/format2/{n}.model") for n in ("pose", "thesis")
    )
    manifest = model.manifest.model_copy(update={"graph_inputs": ("sonar",)})
    with pytest.raises(ModelError, match="takes sonar"):
        ep.Predictor(dataclasses.replace(model, manifest=manifest))
    graph = onnx.load_from_string(other.graph)
    del graph.graph.output[1]
    with pytest.raises(ModelError, match="does not give the terms"):
        ep.Predictor(dataclasses.replace(other, graph=graph.SerializeToString()))


def test_calibration_arrays_of_another_shape_are_refused(pose_model, tmp_path):
    short = pose_model.calibration._replace(floor=np.zeros(60))
    dataclasses.replace(pose_model, calibration=short).save(tmp_path / "odd.model")
    with pytest.raises(ModelError, match="damaged"):
        ep.load_model(tmp_path / "odd.model")
