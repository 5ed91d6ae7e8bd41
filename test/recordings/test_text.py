import numpy as np
import pytest

from evidential_pose.errors import RecordingError
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.text.folder import TextFolder

ROWS = [
    "1403636579.763555584 1.5 -2.25 3.0 0.0 0.6 0.0 0.8",
    "1403636579.8 1.0 2.0 3.5 0.0 0.0 0.0 1.0",
]
CLEAN = "\n".join(ROWS) + "\n"
VALUES = [[1.5, -2.25, 3, 0, 0.6, 0, 0.8], [1, 2, 3.5, 0, 0, 0, 1]]
HEADER = "t x y z qx qy qz qw\n"


def read(tmp_path, text, name="estimate.tum", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_recording(tmp_path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   "),
        CLEAN.replace(" ", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", " # note\n"),
        CLEAN.replace(" ", ",").replace("\n", ",,\n,,,,\n"),
        HEADER.replace("\n", " note\n") + CLEAN.replace("\n", " fine\n"),
        "\n".join(",".join(row.split()[::-1]) for row in (HEADER, *ROWS)),
        "\ufeff" + CLEAN,
        "# timestamp tx ty tz qx qy qz qw\n" + CLEAN,
        "2024 run of the left arm\n\n" + HEADER.upper() + CLEAN,
        "id,"
        + HEADER.replace(" ", ",")
        + "".join('"1,0",' + r.replace(" ", ",") + "\n" for r in ROWS),
        HEADER + ROWS[0] + "\n" + HEADER + ROWS[1],
        "\n".join('"' + row.replace(" ", '","') + '"' for row in ROWS),
    ],
)
def test_a_tum_file_as_users_save_it(tmp_path, text):
    frames = read(tmp_path, text).frames
    assert frames.stamps_ns.tolist() == [1403636579763555584, 1403636579800000000]
    assert frames.poses.tolist() == VALUES


def test_a_header_that_puts_w_first_is_followed(tmp_path):
    frames = read(tmp_path, "t x y z qw qx qy qz\n1.0 1 2 3 0.8 0 0.6 0\n").frames
    assert frames.poses.tolist() == [[1, 2, 3, 0, 0.6, 0, 0.8]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row"),
        (CLEAN + "1403636580.0 1 2\n", "line 3: 3 columns"),
        (CLEAN.replace("3.5", "3.5m"), "line 2: '3.5m'"),
        (CLEAN.replace("1403636579.8", "nan"), "line 2: 'nan'"),
        (CLEAN.replace("1403636579.763555584", "noon"), "line 1: 'noon'"),
        (CLEAN.replace("1403636579.8", "#N/A"), "line 2: '#N/A'"),
        ("1.0 2.0 3.0\n", "3 columns"),
        ("0,05;1.250;0;0;0;0;0;1\n", "line 1: .* both points and commas"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(RecordingError, match=f"estimate.tum.*{message}"):
        read(tmp_path, text)


def test_features_pair_by_stamp_and_an_empty_cell_is_nan(tmp_path):
    (tmp_path / "estimate.tum").write_text("".join(f"{t} 0 0 1 0 0 0 1\n" for t in (1, 2, 3)))
    recording = read(tmp_path, "T;score;my area\n1;0,5;7\n3;;9\n", "Features.CSV")
    assert recording.feature_names == ("score", "my area")
    np.testing.assert_equal(recording.frames.features[[0, 2]], [[0.5, 7], [np.nan, 9]])
    assert [fault[:8] for fault in recording.frames.faults] == ["", "unpaired", ""]


def test_feature_columns_are_matched_by_name(tmp_path, keypoint_model):
    inputs = keypoint_model.manifest.inputs
    text = "t," + ",".join(reversed(inputs.feature_names)) + "\n1.0,8,7,6,5,4,3,2,1,0\n"
    assert read(tmp_path, text, "features.csv", like=inputs).frames.features.tolist() == [
        list(range(9))
    ]
    with pytest.raises(RecordingError, match="needs one column 'f3'"):
        read(tmp_path, text.replace("f3", "g3"), "features.csv", like=inputs)


EUROC = "1403636579763555584,1.5,-2.25,3.0,0.8,0.0,0.6,0.0" + ",0.1" * 9 + "\n"


@pytest.mark.parametrize(
    "text",
    [
        EUROC,
        "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], "
        "q_RS_x [], q_RS_y [], q_RS_z []" + ", b [m]" * 9 + "\n" + EUROC,
        "t[ns] x y z qx qy qz qw\n" + ROWS[0].replace(".", "", 1),
        "%time,field.header.stamp,"
        + ",".join(
            [f"field.pose.position.{a}" for a in "xyz"]
            + [f"field.pose.orientation.{a}" for a in "xyzw"]
        )
        + "\n7,"
        + ROWS[0].replace(".", "", 1).replace(" ", ","),
    ],
)
def test_nanoseconds_and_other_column_orders(tmp_path, text):
    frames = read(tmp_path, text).frames
    assert (frames.stamps_ns.tolist(), frames.poses.tolist()) == ([1403636579763555584], VALUES[:1])


def test_kitti_takes_its_times_from_beside_it(tmp_path):
    text = "1 0 0 0 0 1 0 0 0 0 1 0\n0 -1 0 1.5 1 0 0 2.5 0 0 1 3.5\n"
    assert "10 Hz is assumed" in read(tmp_path, text).notes[0]
    (tmp_path / "times.txt").write_text("0.000000e+00\r\n1.036e-01\r\n")
    frames = read(tmp_path, text).frames
    assert frames.stamps_ns.tolist() == [0, 103_600_000]
    np.testing.assert_allclose(frames.poses[1], [1.5, 2.5, 3.5, 0, 0, 0.5**0.5, 0.5**0.5])


@pytest.mark.parametrize(
    "text",
    [
        "1.5 my images/1.png",
        "t;path\n1,5;my images\\1.png;;",
        "# a title\n1,5 my images/1.png",
        '"1.5","my images/1.png"',
        "time_ms, file\n1500, my images/1.png",
        "#timestamp [ns],filename\n1500000000,my images/1.png",
    ],
)
def test_a_list_of_images_as_users_save_it(tmp_path, text):
    (tmp_path / "images.txt").write_text(text)
    files = TextFolder(tmp_path).image_files("images.txt")
    assert (files.stamps_ns[0], files.values[0]) == (1_500_000_000, tmp_path / "my images/1.png")


@pytest.mark.parametrize("start", ["#DIV/0!,", '"1,700,000.25",', "1 700 000,25;", "12,3,", "1 2 "])
def test_a_list_of_images_with_a_doubtful_time_is_refused(tmp_path, start):
    with pytest.raises(RecordingError, match="line 1: expected seconds"):
        read(tmp_path, f"{start}a.png\n2 b.png\n", "images.txt")
