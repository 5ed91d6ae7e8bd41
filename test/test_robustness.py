import contextlib
import io
import resource
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT, noisy_run, write_folder

import evidential_pose as ep
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.errors import ModelError, RecordingError
from evidential_pose.limits import MAX_FEATURES
from evidential_pose.recordings import read_recording

SAVED = ROOT / "test/data/format2/pose.model"
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


numbers = st.floats(-2, 2) | st.floats() | st.sampled_from([0.0, 1e7, 1e18])
unit_quaternions = st.sampled_from([[0, 0, 0, 1], [1, 0, 0, 0], [0, 0.6, 0, -0.8], [0, 0, 0, 0]])
frames = st.tuples(
    st.integers(-(10**9), 10**10),
    st.tuples(numbers, numbers, numbers),
    unit_quaternions,
    st.tuples(numbers, numbers, numbers),
)


@pytest.fixture(scope="module")
def tracker(tracker_model):
    return ep.Predictor(tracker_model, device="cpu")


@given(st.lists(frames, max_size=20))
def test_any_input_gives_a_sound_covariance_or_none(tracker, inputs):
    tracker.reset()
    for stamp, position, quaternion, features in inputs:
        estimate = tracker.update(ep.Frame(stamp, [*position, *quaternion], features))
        assert 0 <= estimate.risk <= 1
        if estimate.pose is None:
            assert estimate.takeover
        else:
            assert np.isfinite(
                np.linalg.cholesky([estimate.covariance, estimate.aleatoric, estimate.epistemic])
            ).all()
            assert np.linalg.norm(estimate.pose[3:]) == pytest.approx(1)


@with_files
@given(
    rows=st.lists(st.lists(st.floats(-1e9, 1e9), min_size=7, max_size=7), min_size=1, max_size=4),
    mark=st.sampled_from([" ", "\t", ",", ", ", ";", "  "]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    title=st.sampled_from(["", "# a comment\n", "Run 7\n"]),
)
def test_a_written_table_reads_back_exactly(tmp_path, rows, mark, ending, title):
    lines = [mark.join(map(repr, [k + 0.5, *row])) + ending for k, row in enumerate(rows)]
    (tmp_path / "estimate.tum").write_bytes((title + "".join(lines)).encode())
    assert read_recording(tmp_path).frames.poses.tolist() == rows


@with_files
@given(
    name=st.sampled_from(["estimate.tum", "features.csv", "images.txt"]),
    text=st.lists(
        st.sampled_from(
            [*'0179 \t,;|"#.-e\n\r\0', "t", "nan", "1e999", "x.png", "0 0 0 1", "t,a\n"]
        ),
        max_size=40,
    ).map("".join),
)
def test_any_text_is_read_or_refused_by_name(tmp_path, name, text):
    (tmp_path / name).mkdir(exist_ok=True)
    (tmp_path / name / name).write_bytes(text.encode())
    try:
        assert len(read_recording(tmp_path / name).frames) > 0
    except RecordingError as error:
        assert name in str(error)


@with_files
@given(
    st.floats(0, 1, exclude_max=True) | st.floats(0.98, 1, exclude_max=True),
    st.binary(min_size=1, max_size=4),
)
def test_any_damage_to_a_model_is_refused_or_harmless(tmp_path, place, junk):
    data = bytearray(SAVED.read_bytes())
    start = int(place * len(data))
    data[start : start + len(junk)] = junk
    (tmp_path / "m").write_bytes(data)
    with contextlib.suppress(ModelError):
        found, sound = ep.load_model(tmp_path / "m"), ep.load_model(SAVED)
        np.testing.assert_equal(vars(found), vars(sound))


@pytest.mark.parametrize("engine", [OnnxEngine, lambda graph: TorchEngine(graph, "cpu")])
def test_a_graph_cannot_read_another_file(tmp_path, monkeypatch, engine):
    model = ep.load_model(SAVED)
    graph = onnx.load_from_string(model.graph)
    onnx.save(
        graph,
        tmp_path / "g.onnx",
        save_as_external_data=True,
        location="secret",
        size_threshold=1024,
    )
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="cannot load the model's graph"):
        engine((tmp_path / "g.onnx").read_bytes())({"position": np.zeros((1, 3))})


def test_oversized_input_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("evidential_pose.model.file.MAX_MODEL_BYTES", 2**24)
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.npy", bytes(2**24 + 1))
    with pytest.raises(ModelError, match="more than 16 MiB"):
        ep.load_model(tmp_path / "bomb")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "u1", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile(tmp_path / "liar", "w") as archive:
        archive.writestr("manifest.npy", header.getvalue())
    with pytest.raises(ModelError, match="damaged"):
        ep.load_model(tmp_path / "liar")
    with pytest.raises(RecordingError, match=f"at most {MAX_FEATURES}"):
        read_recording(
            write_folder(tmp_path / "wide", np.arange(2), features=np.ones((2, MAX_FEATURES + 1)))
        )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict --output", "out.csv"),
        ("predict --output", "out.mcap"),
        ("evaluate --report", "out.html"),
    ],
)
def test_a_full_disk_keeps_the_earlier_output(pose_model_path, tmp_path, command, name):
    folder, output = write_folder(tmp_path / "run", *noisy_run(0, 200)), tmp_path / name
    output.write_text("precious")
    verb, option = command.split()
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "evidential_pose",
            verb,
            pose_model_path,
            folder,
            option,
            output,
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, output.read_text()) == (1, "precious")
    assert f"cannot write {output}" in done.stderr.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "run"])


def test_a_kill_in_mid_write_keeps_the_earlier_output(pose_model_path, tmp_path):
    folder, output = write_folder(tmp_path / "run", *noisy_run(0, 10_000)), tmp_path / "out.csv"
    output.write_text("precious")
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "evidential_pose",
            "predict",
            pose_model_path,
            folder,
            "--output",
            output,
        ]
    ) as process:
        while process.poll() is None and not list(tmp_path.glob(".partial-*/*")):
            time.sleep(0.005)
        process.kill()
    assert (process.returncode, output.read_text()) == (-signal.SIGKILL, "precious")
