"""Bags and messages as robots really make them."""

import io
import struct
from types import SimpleNamespace

import bags
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image
from rosbags.typesys import Stores, get_typestore
from support import white_run

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.bag import Bag

STAMPS, TRUTH, ESTIMATE = white_run(0, 40)
MOUNT = poses.moved(poses.IDENTITY, np.array([0.1, 0.2, 0.3, 0.4, 0, 0]))


def link(topic, stamp, values, parent, child):
    return topic, stamp, bags.tf(bags.transform(stamp, values, parent, child))


@pytest.mark.parametrize("role", ["pose", "reference", "camera"])
def test_a_frame_has_the_parent_of_its_time(tmp_path, role):
    """A part lies on the table, is carried by the gripper, and is put down again."""
    held = (np.arange(40) >= 15) & (np.arange(40) < 30)
    messages = [link("/r1/tf_static", 1, MOUNT, "base", "table")]
    messages.append(link("/tf_static", 1, poses.IDENTITY, "base", "table"))  # Another robot's.
    for stamp, gripper, is_held in zip(STAMPS, TRUTH, held, strict=True):
        messages.append(link("/r1/tf", stamp, gripper, "base", "gripper"))
        messages.append(link("/r1/tf", stamp, MOUNT, "gripper" if is_held else "table", "camera"))
        messages.append(("/pose", stamp, bags.pose_stamped(stamp, gripper)))
    sources = ep.Sources(**{"pose": "/pose", role: "/r1/tf:base:camera"})
    found = read_recording(bags.write_bag(tmp_path / "bag", messages), sources)
    values = {"pose": found.frames.poses, "camera": found.frames.cameras}.get(role)
    expected = poses.compose(np.where(held[:, None], TRUTH, MOUNT), MOUNT)
    values = found.reference.values if role == "reference" else values
    np.testing.assert_allclose(poses.error(values, expected), 0, atol=1e-9)


def test_every_stamp_behind_a_slow_link_is_served_or_counted(tmp_path):
    messages = [
        link("/tf", s, pose, "camera", "part") for s, pose in zip(STAMPS, TRUTH, strict=True)
    ]
    for stamp in STAMPS[::3]:
        messages.append(("/tf", stamp + 2 * 10**8, link("", stamp, MOUNT, "map", "camera")[2]))
    messages.append(("/tf", STAMPS[20], link("", STAMPS[9] + 1, TRUTH[9], "camera", "part")[2]))
    bag = bags.write_bag(tmp_path / "bag", sorted(messages, key=lambda message: message[1]))
    found = ep.predict(ep.load_model("untrained"), bag, sources=ep.Sources(pose="/tf:map:part"))
    assert found.stamps_ns[found.answered].tolist() == STAMPS.tolist()
    assert sum(reason.startswith("late") for reason in found.reasons) == 1


def test_a_missing_middle_file_is_said_without_metadata(tmp_path):
    (tmp_path / "split").mkdir()
    for number, rows in ((0, slice(10)), (2, slice(30, 40))):
        bag = bags.write_bag(
            tmp_path / f"{number}", bags.pose_topics(STAMPS[rows], pose=TRUTH[rows])
        )
        next(bag.glob("*.mcap")).rename(tmp_path / f"split/run_{number}.mcap")
    assert "from number 0 to 2" in read_recording(tmp_path / "split").notes[0]


def test_a_ros_1_bag_is_replayed_as_ros_2_would_have_sent_it(tmp_path):
    bag = Bag(bags.write_ros1_poses(tmp_path / "old.bag", STAMPS, pose=TRUTH))
    kind, expected = "geometry_msgs/msg/PoseStamped", bags.pose_topics(STAMPS, pose=TRUTH)
    for (_, _, data), (_, _, message) in zip(bag.serialised(), expected, strict=True):
        assert data == bytes(bags.STORE.serialize_cdr(message, kind))


def only_the_box(stamp, values, results):
    message = bags.detections(stamp, [("can", 0.9, poses.IDENTITY)])
    message.detections[0].bbox.center = bags.pose(values)
    del message.detections[0].results[results:]
    return message


@pytest.mark.parametrize(
    "make",
    [
        lambda stamp, v: bags.make("geometry_msgs/PoseArray", bags.header(stamp), [bags.pose(v)]),
        lambda stamp, values: only_the_box(stamp, values, 1),
        lambda stamp, values: only_the_box(stamp, values, 0),
    ],
)
def test_arrays_and_boxes_give_poses(tmp_path, make):
    messages = [("/found", stamp, make(stamp, v)) for stamp, v in zip(STAMPS, TRUTH, strict=True)]
    found = read_recording(bags.write_bag(tmp_path / "bag", messages)).frames
    assert found.poses.tolist() == TRUTH.tolist()


def test_compressed_float_depth_is_read_in_metres():
    metres, gain, offset, file = np.array([[0.5, 2.0]]), 10100.0, -1009.0, io.BytesIO()
    Image.fromarray(np.c_[gain / metres + offset, 0].astype(np.uint16)).save(file, "png")
    data = struct.pack("<iff", 0, gain, offset) + file.getvalue()
    message = SimpleNamespace(header=bags.header(1), format="32FC1; compressedDepth", data=data)
    found = DECODERS["image"]["sensor_msgs/msg/CompressedImage"](message).values
    np.testing.assert_allclose(found, [[0.5, 2, 0]], rtol=1e-3)


def test_our_bag_is_read_by_the_mcap_library_and_by_humbles_types(tmp_path):
    estimates = ep.Predictor(ep.load_model("untrained")).run(ep.Frames(STAMPS, ESTIMATE))
    ep.save_estimates(estimates, tmp_path / "out.mcap")
    humble, found = get_typestore(Stores.ROS2_HUMBLE), {}
    with (tmp_path / "out.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for schema, channel, raw, message in reader.iter_decoded_messages():
            found.setdefault(channel.topic.rpartition("/")[2], []).append(message)
            again = humble.serialize_cdr(humble.deserialize_cdr(raw.data, schema.name), schema.name)
            assert bytes(again).rstrip(b"\0") == raw.data.rstrip(b"\0")
    assert [m.pose.pose.position.z for m in found["pose"]] == estimates.poses[:, 2].tolist()
    assert [m.data for m in found["takeover"]] == estimates.takeover.tolist()
    np.testing.assert_array_equal(
        found["pose"][-1].pose.covariance, estimates.covariance[-1].ravel()
    )
    assert found["markers"][0].markers


def test_a_model_may_be_named_from_the_home_folder(pose_model_path, monkeypatch):
    monkeypatch.setenv("HOME", str(pose_model_path.parent))
    assert ep.load_model(f"~/{pose_model_path.name}").graph
