"""Rotation vectors and matrices, robots' logs, echoed topics and folders of matrices."""

import re
import shlex

import numpy as np
import pytest
import yaml
from support import rotation_of, run_cli, white_run

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording

COUNT = 12
_, TRUTH, POSES = white_run(0, COUNT)
TIMES = np.arange(COUNT) / 20
STAMPS = [divmod(50_000_000 * row, 10**9) for row in range(COUNT)]
XYZ, VECTORS, MATRICES = (
    POSES[:, :3],
    rotation_of(POSES).as_rotvec(),
    rotation_of(POSES).as_matrix(),
)
BY_ROWS, STILL = MATRICES.reshape(-1, 9), np.tile(TRUTH[0], (COUNT, 1))
LOST = "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n"


def rows(*columns, mark=","):
    parts = zip(*(np.reshape(column, (COUNT, -1)).tolist() for column in columns), strict=True)
    return "".join(mark.join(str(cell) for part in row for cell in part) + "\n" for row in parts)


def qualisys(*bodies, has_time=True, has_names=True):
    names, cells = ["Small box", "Table"][: len(bodies)], [np.arange(COUNT) + 1, TIMES] * has_time
    head = [f"NO_OF_FRAMES\t{COUNT}", f"NO_OF_BODIES\t{len(bodies)}", "FREQUENCY\t20"]
    head += ["TIME_STAMP\t2024-03-05, 09:10:11\t812.5", "DATA_INCLUDED\t6D"]
    head += [*(f"EVENT\tgrip\t{k}\t0.5" for k in range(20)), "\t".join(["BODY_NAMES", *names])]
    titles = "X\tY\tZ\tRoll\tPitch\tYaw\tResidual\t" + "".join(f"Rot[{k}]\t" for k in range(9))
    head += ["Frame\tTime\t" * has_time + "\t".join(f"{n} {titles}" for n in names)] * has_names
    for body in bodies:
        by_columns = rotation_of(body).as_matrix().swapaxes(1, 2)
        cells += [1e3 * body[:, :3], np.ones((COUNT, 4)), by_columns, [""] * COUNT]
    return "\n".join(head) + "\n" + rows(*cells, mark="\t")


def echoed(nanosec="nanosec", wrap=lambda pose: {"pose": pose}):
    documents = []
    for (seconds, fraction), values in zip(STAMPS, POSES.tolist(), strict=True):
        position, orientation = (
            dict(zip("xyzw", v, strict=False)) for v in (values[:3], values[3:])
        )
        stamp = {"sec" + "s" * (nanosec == "nsecs"): seconds, nanosec: fraction}
        header = {"header": {"stamp": stamp, "frame_id": "camera"}}
        body = wrap({"position": position, "orientation": orientation})
        documents.append(yaml.dump(header | body, sort_keys=False) + "---\n")
    return "".join(documents)


def odometry(pose):
    twist = {name: dict.fromkeys("xyz", 0.5) for name in ("linear", "angular")}
    return {
        "child_frame_id": "base",
        "pose": {"pose": pose, "covariance": [0.0] * 36},
        "twist": {"twist": twist, "covariance": [0.0] * 36},
    }


UR = [
    f"{stem}_{k}" for stem in ("target_TCP_pose", "actual_TCP_pose", "actual_q") for k in range(6)
]
ECHO = rows(STAMPS, ["camera"] * COUNT, POSES)
FILES = {
    "a rotation vector": "t,x,y,z,rvx,rvy,rvz\n" + rows(TIMES, XYZ, VECTORS),
    "OpenCV's vectors": "t,rvec_x[deg],rvec_y[deg],rvec_z[deg],tvec_x,tvec_y,tvec_z\n"
    + rows(TIMES, np.degrees(VECTORS), XYZ),
    "a matrix": "t,x,y,z,r11,r12,r13,r21,r22,r23,r31,r32,r33\n" + rows(TIMES, XYZ, BY_ROWS),
    "a matrix from 0": "t,R00,R10,R20,R01,R11,R21,R02,R12,R22,tx,ty,tz\n"
    + rows(TIMES, MATRICES.swapaxes(1, 2), XYZ),
    "UR": ",".join(["timestamp", *UR]) + "\n" + rows(TIMES, TRUTH[:, :6], XYZ, VECTORS, XYZ, XYZ),
    "echo": ECHO,
    "echo with no frame": rows(STAMPS, [""] * COUNT, POSES),
    "echo of a transform": rows(STAMPS, [["camera", "tag"]] * COUNT, POSES),
    "echo with a covariance": rows(STAMPS, ["map"] * COUNT, POSES, np.zeros((COUNT, 36))),
    "echo of odometry": rows(STAMPS, [["odom", "base"]] * COUNT, POSES, np.zeros((COUNT, 78))),
    "Qualisys": qualisys(POSES),
    "Qualisys, with no time": qualisys(POSES, has_time=False),
    "Qualisys, with no row of names": qualisys(POSES, has_names=False),
    "Qualisys, with two bodies": qualisys(POSES, STILL),
}
SAVED = {
    "as it is": lambda text: text,
    "by Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "by a German spreadsheet": lambda text: re.sub("[,\t]", ";", text).replace(".", ","),
}
AS_PRINTED = {
    "UR, with spaces": FILES["UR"].replace(",", " "),
    "echo that lost a message": ECHO.replace("\n", f"\n{LOST}", 1),
    "echo with a ; in its frame": ECHO.replace("camera", "arm;left"),
    "echo with a ; in its first frame": ECHO.replace("camera", '"arm; 2"', 1),
    "YAML": echoed(),
    "YAML on Windows": SAVED["by Windows"](echoed()),
    "YAML of ROS 1": echoed("nsecs"),
    "YAML of odometry": echoed(wrap=odometry),
    "YAML that lost a message, and was cut off": "WARNING: topic [/pose] is not published yet\n"
    + echoed().replace("---\n", f"---\n{LOST}", 1)
    + "header:\n  sta",
}


def read(path, text, body=""):
    path.write_text(text, "utf-8", newline="")
    return read_recording(path, ep.Sources(pose=f"{path.name}:{body}".rstrip(":")))


def assert_the_poses(frames, times=TIMES):
    np.testing.assert_allclose(frames.stamps_ns, np.multiply(times, 1e9), atol=1, rtol=1e-15)
    np.testing.assert_allclose(poses.error(frames.poses, POSES), 0, atol=1e-9)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_a_log_gives_its_poses(tmp_path, name, saved):
    text = SAVED[saved](FILES[name])
    assert_the_poses(read(tmp_path / "log.csv", text, "small box" * ("two" in name)).frames)


@pytest.mark.parametrize("name", AS_PRINTED)
def test_what_a_program_prints_gives_its_poses(tmp_path, name):
    assert_the_poses(read(tmp_path / "log.txt", AS_PRINTED[name]).frames)


def test_a_second_body_is_read_past_a_lost_first_one(tmp_path):
    text = re.sub(r"(?m)^(\d+\t[\d.]+)(\t[^\t]+){16}", r"\1" + "\t" * 16, qualisys(STILL, POSES))
    assert_the_poses(read(tmp_path / "take.tsv", text, "Table").frames)


REFUSED = {
    "rvx rvy rvz": "t,x,y,z,rx,ry,rz\n" + rows(TIMES, XYZ, VECTORS),
    "poses are a list": echoed(wrap=lambda pose: {"poses": [pose]}),
    "line 17: this message is no YAML": echoed().replace("---\n", "---\n[\n", 1),
    "11 rows have no time": qualisys(POSES, has_time=False).rsplit("\n", 2)[0],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_is_refused_by_name(tmp_path, cause):
    with pytest.raises(RecordingError, match=cause):
        read(tmp_path / "log.txt", REFUSED[cause])


def remedies(path, text):
    with pytest.raises(RecordingError) as refusal:
        read(path, text)
    return re.findall("`(.*?)`", str(refusal.value))


def test_the_names_that_a_refusal_offers_are_taken(tmp_path):
    path, text = tmp_path / "log.csv", rows(TIMES, POSES, TIMES, TIMES)
    pose, other = remedies(path, text)
    assert_the_poses(read(path, f"{pose} {other} {other}\n{text}").frames)
    _, vector, matrix = remedies(path, REFUSED["rvx rvy rvz"])
    assert_the_poses(read(path, f"t x y z {vector}\n" + rows(TIMES, XYZ, VECTORS)).frames)
    assert_the_poses(read(path, f"t x y z {matrix}\n" + rows(TIMES, XYZ, BY_ROWS)).frames)
    [source] = remedies(path, qualisys(POSES, STILL))
    assert_the_poses(read_recording(path, ep.Sources(pose=source)).frames)


def test_millimetres_are_named_without_a_reference(tmp_path):
    path, text = tmp_path / "log.csv", rows(TIMES, 1e3 * XYZ, POSES[:, 3:])
    [note] = read(path, text).notes
    assert "millimetres" in note
    assert ep.inspect(path)["notes"] == [note]
    mended = read(path, f"t {note.split('`')[1]} qx qy qz qw\n{text}")
    assert_the_poses(mended.frames)
    assert not mended.notes


def write_matrices(folder, names, **options):
    folder.mkdir(parents=True)
    for name, rotation, position in zip(names, MATRICES, XYZ, strict=True):
        np.savetxt(folder / f"{name}.txt", [*np.c_[rotation, position], np.eye(4)[3]], **options)
    return folder


NAMES = {
    "counts": (range(5, 5 + COUNT), np.arange(COUNT) / 30),
    "counts in words": ([f"cam2-{2 * k:06}.pose" for k in range(COUNT)], np.arange(COUNT) / 15),
    "nanoseconds": (17 * 10**17 + 50_000_000 * np.arange(COUNT), 17e8 + TIMES),
    "simulated nanoseconds": (50_000_000 * np.arange(COUNT), TIMES),
    "milliseconds": (17 * 10**11 + 50 * np.arange(COUNT), 17e8 + TIMES),
    "seconds": ([f"{time:.2f}" for time in TIMES], TIMES),
}


@pytest.mark.parametrize("kind", NAMES)
def test_a_folder_of_matrices_is_read_in_the_order_of_its_names(tmp_path, kind):
    names, times = NAMES[kind]
    recording = read_recording(write_matrices(tmp_path / "poses", names))
    assert_the_poses(recording.frames, times)
    assert bool(recording.notes) == ("counts" in kind)


def test_folders_of_matrices_serve_any_role_and_take_their_times(tmp_path):
    for name in ("ob_in_cam", "truth"):
        folder = write_matrices(tmp_path / name, range(COUNT), delimiter=";", newline="\r\n")
        np.savetxt(folder / "times.txt", TIMES)
    recording = read_recording(tmp_path, ep.Sources(reference="truth"))
    assert_the_poses(recording.frames)
    beside = read_recording(tmp_path / "ob_in_cam", ep.Sources(reference=str(folder)))
    np.testing.assert_array_equal(beside.reference.values, recording.reference.values)
    np.savetxt(folder / "3.txt", np.loadtxt(folder / "3.txt", delimiter=";").T)
    with pytest.raises(RecordingError, match=r"3\.txt: its last row"):
        read_recording(folder)


@pytest.mark.parametrize("name", ["UR", "echo", "YAML", "two bodies", "matrices"])
def test_the_suggested_command_runs_as_printed(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my log.txt"
    if name == "matrices":
        path = write_matrices(tmp_path / "poses", range(COUNT))
    else:
        path.write_text((FILES | AS_PRINTED).get(name, qualisys(STILL, POSES)))
    command = run_cli(capsys, "inspect", path)[1].partition("Start from: evidential-pose")[2]
    assert run_cli(capsys, *shlex.split(command))[0] == 0
    written = np.loadtxt("estimates.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    np.testing.assert_allclose(written, XYZ, atol=0.01)
