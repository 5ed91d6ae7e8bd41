"""Files as other programs export them."""

import bags
import numpy as np
import pytest
from support import rotation_of, run_cli, white_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording

COUNT = 40
_, TRUTH, ESTIMATE = white_run(0, COUNT)
TIMES = np.arange(COUNT) / 20
NS = (1_700_000_000 * 10**9 + 50_000_000 * np.arange(COUNT)).tolist()
W_FIRST = [0, 1, 2, 6, 3, 4, 5]
SAVED = {
    "as it is": lambda text: text,
    "by Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "by a German spreadsheet": lambda text: text.replace(",", ";").replace(".", ","),
    "with tabs": lambda text: text.replace(",", "\t"),
    "padded by a spreadsheet": lambda text: "".join(
        line + "," * (40 - line.count(",")) + "\n" for line in text.splitlines()
    ),
}


def lines(*columns):
    rows = zip(*(np.reshape(column, (COUNT, -1)).tolist() for column in columns), strict=True)
    return "".join(",".join(str(cell) for part in row for cell in part) + "\n" for row in rows)


def vicon(*bodies, degrees=False, title="Global Angle "):
    unit, parts = "deg" if degrees else "rad", []
    for body in bodies:
        parts += [rotation_of(body).as_rotvec(degrees), 1e3 * body[:, :3]]
    names = "".join(f",{title}{name}:{name},,,,," for name in ("Box", "Can")[: len(bodies)])
    head = f"Objects\n20\n,{names}\nFrame,Sub Frame{',RX,RY,RZ,TX,TY,TZ' * len(bodies)}\n"
    head += f",{f',{unit},{unit},{unit},mm,mm,mm' * len(bodies)}\n"
    return head + lines(np.arange(COUNT) + 1, [0] * COUNT, *parts)


def motive(*bodies, kind="Quaternion"):
    rows = [
        f"Format Version,1.23,Export Frame Rate,20.0,Rotation Type,{kind},Length Units,Millimeters",
        "",
        ",Type" + (",Rigid Body" * 7 + ",Rigid Body Marker" * 3) * len(bodies),
        ",Name" + "".join(f",{n}" * 7 + f",{n}:Marker1" * 3 for n in ("Box", "Can")[: len(bodies)]),
        ",ID" + ',"1"' * 10 * len(bodies),
        "," + (",Rotation" * 4 + ",Position" * 6) * len(bodies),
        "Frame,Time (Seconds)" + ",X,Y,Z,W,X,Y,Z,X,Y,Z" * len(bodies),
    ]
    parts = [np.c_[body[:, 3:], 1e3 * body[:, :3], body[:, :3]] for body in bodies]
    return "\n".join(rows) + "\n" + lines(np.arange(COUNT), TIMES, *parts)


def plotjuggler():
    fields = [f"pose/position/{a}" for a in "xyz"] + [f"pose/orientation/{a}" for a in "xyzw"]
    names = [f"/{topic}/{field}" for topic in ("can", "box") for field in ["header/stamp", *fields]]
    blank = np.full((COUNT, 8), "")
    rows = lines(TIMES + 0.3, TIMES + 0.1, TRUTH, blank) + lines(
        TIMES + 0.31, blank, TIMES, ESTIMATE
    )
    return ",".join(["__time", *names]) + "\n" + "".join(sorted(rows.splitlines(True)))


SPLIT = ".header.stamp.secs,.header.stamp.nsecs,.header.frame_id," + ",".join(
    [f".pose.position.{a}" for a in "xyz"] + [f".pose.orientation.{a}" for a in "xyzw"]
)
EXPORTS = {
    "rot_w first": "t,x,y,z,rot_w,rot_x,rot_y,rot_z\n" + lines(TIMES, ESTIMATE[:, W_FIRST]),
    "w x y z": "t,x,y,z,w,x,y,z\n" + lines(TIMES, ESTIMATE[:, W_FIRST]),
    "another language": "Tempo,x,y,z,qw,qx,qy,qz\n" + lines(TIMES, ESTIMATE[:, W_FIRST]),
    "a count of frames": "Frame,Time,x,y,z,qx,qy,qz,qw,95%\n"
    + lines(np.arange(COUNT), TIMES, ESTIMATE, TIMES),
    "a typed header": "t x y z qw qx qy qz\n" + lines(TIMES, ESTIMATE[:, W_FIRST]),
    "units": "time_ms,x[mm],y (mm),z_mm,qx,qy,qz,qw\n"
    + lines(1e3 * TIMES, 1e3 * ESTIMATE[:, :3], ESTIMATE[:, 3:]),
    "a row of units": "t,x,y,z,qx,qy,qz,qw\ns,cm,cm,cm,,,,\n"
    + lines(TIMES, 100 * ESTIMATE[:, :3], ESTIMATE[:, 3:]),
    "a split stamp": f"time,{SPLIT}\n"
    + lines(
        NS, np.arange(COUNT) // 20, np.arange(COUNT) % 20 * 50_000_000, ["a"] * COUNT, ESTIMATE
    ),
    "Vicon": vicon(ESTIMATE),
    "Vicon, in degrees:box": vicon(ESTIMATE, TRUTH, degrees=True, title=""),
    "Motive": motive(ESTIMATE),
    "Motive, with a last column that has no axis": motive(ESTIMATE).replace("Y,Z\n", "Y,\n"),
    "Motive:Can": motive(TRUTH, ESTIMATE),
    "PlotJuggler:/box": plotjuggler(),
}


def read(folder, text, body=""):
    (folder / "take.csv").write_text(text, "utf-8", newline="")
    return read_recording(folder, ep.Sources(pose=f"take.csv:{body}" if body else "take.csv"))


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_poses(tmp_path, name, saved):
    frames = read(tmp_path, SAVED[saved](EXPORTS[name]), name.partition(":")[2]).frames
    np.testing.assert_allclose(frames.stamps_ns, TIMES * 1e9, atol=1)
    np.testing.assert_allclose(poses.error(frames.poses, ESTIMATE), 0, atol=1e-9)


REFUSED = {
    "roll, pitch": "t,x,y,z,roll,pitch,yaw,score\n" + lines(TIMES, ESTIMATE),
    "q0, q1": "# t x y z q0 q1 q2 q3\n" + lines(TIMES, ESTIMATE),
    "a, b, c": "a,b,c,d,e,f,g,h\n" + lines(TIMES, ESTIMATE),
    r"x\[px\]": "t,x[px],y,z,qx,qy,qz,qw\n" + lines(TIMES, ESTIMATE),
    "named as the time": "frame,x,y,z,qx,qy,qz,qw\n" + lines(TIMES, ESTIMATE),
    "BOP results": "scene_id,im_id,obj_id,score,R,t,time\n1,0,5,0.9,1 0 0 0 1 0 0 0 1,1 2 3,0.2\n",
    "Box:Box, Can:Can; choose": vicon(ESTIMATE, TRUTH),
    "Box, Can; choose": motive(ESTIMATE, TRUTH),
    "/can/pose, /box/pose; choose": plotjuggler(),
    "Rotation Type is XYZ": motive(ESTIMATE, kind="XYZ"),
    "Euler": vicon(ESTIMATE, title="Global Angle (Euler XYZ) "),
    "order is not known": lines(NS, ESTIMATE[:, W_FIRST]),
    "line 2 has NUL": lines(TIMES, ESTIMATE).replace("\n", "\n\0\0\0", 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_obeyed_is_refused_by_name(tmp_path, cause):
    with pytest.raises(RecordingError, match=f"take.csv.*{cause}"):
        read(tmp_path, REFUSED[cause])


@pytest.mark.parametrize(
    "text",
    [
        lines(NS, ESTIMATE).replace(",", " "),
        lines(NS, ESTIMATE[:, W_FIRST], TRUTH[:, :3]).replace("\n", ",\n"),
        "t x y z qw qx qy qz\n" + lines(NS, ESTIMATE[:, W_FIRST]).replace("\n", ",\n"),
    ],
)
def test_slam_output_in_nanoseconds(tmp_path, text):
    frames = read(tmp_path, text).frames
    assert (frames.stamps_ns.tolist(), frames.poses.tolist()) == (NS, ESTIMATE.tolist())


@pytest.mark.parametrize("name", ["estimate", "reference"])
def test_a_w_first_order_that_fits_the_other_file_is_named(tmp_path, name):
    stamps, truth, estimate = white_run(0)
    given = {"estimate": estimate, "reference": truth}
    given[name] = given[name][:, W_FIRST]
    folder = write_folder(tmp_path / "run", stamps, given["reference"], given["estimate"])
    with pytest.raises(RecordingError, match=f"{name}.tum fits .* w first"):
        read_recording(folder)


@pytest.mark.parametrize("gap", ["NA", ""])
def test_leading_rows_without_a_pose_are_counted(tmp_path, gap):
    text = "".join(f"{t}{f',{gap}' * 7}\n" for t in (-0.2, -0.1)) + lines(TIMES, ESTIMATE)
    found = read(tmp_path, text).frames.poses
    assert np.isnan(found[:2]).all()
    assert found[2:].tolist() == ESTIMATE.tolist()


def test_vicon_may_leave_out_the_cells_of_a_lost_body(tmp_path):
    rows = vicon(ESTIMATE).splitlines(True)
    rows[5], rows[9] = "1,0\n", "5,0,,,,,,\n"
    found = read(tmp_path, "".join(rows)).frames.poses
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == [0, 4]


def test_a_tail_of_nul_bytes_costs_only_the_cut_line(tmp_path):
    recording = read(tmp_path, lines(TIMES, ESTIMATE)[:-9] + "\0" * 200_000)
    assert recording.frames.poses.tolist() == ESTIMATE[:-1].tolist()
    assert "cut short" in recording.notes[0]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "estimate.tum").open("wb") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(RecordingError, match="limit of 1 GiB"):
        read_recording(tmp_path)


def test_a_take_is_named_beside_a_bag_and_never_reused_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bags.write_bag(tmp_path / "bag", bags.pose_topics(np.array(NS), pose=ESTIMATE))
    (tmp_path / "take.csv").write_text(motive(ESTIMATE, TRUTH))
    recording = read_recording("bag", ep.Sources(reference=f"{tmp_path}/take.csv:Can"))
    np.testing.assert_allclose(recording.reference.values, TRUTH)
    assert recording.sources.reference == "take.csv:Can"
    like = ep.load_model("untrained").manifest.inputs.model_copy(
        update={"sources": recording.sources}
    )
    assert read_recording("bag", like=like).reference is None
    words = "evaluate", "untrained", "bag", "--reference", "take.csv:Can", "--clock-offset", 1.7e9
    assert "holds the truth" in run_cli(capsys, *words)[1]
    assert run_cli(capsys, *words, "--json", "take.csv")[0] == 1


def test_one_file_is_a_recording(tmp_path):
    (tmp_path / "take.csv").write_text(vicon(ESTIMATE))
    assert ep.predict(ep.load_model("untrained"), tmp_path / "take.csv").answered.sum() == COUNT
