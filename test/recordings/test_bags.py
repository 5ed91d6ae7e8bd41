import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import bags
import numpy as np
import pytest
from support import noisy_run, trajectory, write_folder

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording

STAMPS, TRUTH, ESTIMATE = noisy_run(60, 300)
MESSAGES = bags.pose_topics(STAMPS, pose=ESTIMATE, groundtruth=TRUTH)


def read(path, **sources):
    return read_recording(path, ep.Sources(**sources))


def assert_whole(recording):
    np.testing.assert_array_equal(recording.frames.stamps_ns, STAMPS)
    np.testing.assert_array_equal(recording.frames.poses, ESTIMATE)
    np.testing.assert_array_equal(recording.reference.values, TRUTH)


def edit(database, *statements):
    with closing(sqlite3.connect(database)) as connection, connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
def test_a_folder_and_its_bare_file_are_read(tmp_path, storage, compression):
    (tmp_path / "run #1?").mkdir()
    folder = bags.write_bag(tmp_path / "bag", MESSAGES, storage, compression).rename(
        tmp_path / "run #1?/bag"
    )
    for path in (folder, next(folder.glob("bag.*"))):
        assert_whole(read(path))
        assert not read(path).notes


def test_text_mcap_sqlite_and_ros1_give_the_same_figures(tmp_path, pose_model):
    paths = [
        write_folder(tmp_path / "text", STAMPS, TRUTH, ESTIMATE),
        bags.write_bag(tmp_path / "mcap", MESSAGES),
        bags.write_bag(tmp_path / "sqlite", MESSAGES, "SQLITE3"),
        bags.write_ros1_poses(tmp_path / "old.bag", STAMPS, pose=ESTIMATE, groundtruth=TRUTH),
    ]
    first, *others = (ep.evaluate(pose_model, path, device="cpu").figures for path in paths)
    assert first["scored"] == 300
    assert others == [first] * 3


def test_metadata_that_disagrees_with_the_files_hides_nothing(tmp_path):
    metadata = bags.write_bag(tmp_path / "bag", MESSAGES, "SQLITE3") / "metadata.yaml"
    text = metadata.read_text().replace("geometry_msgs/msg/", "geometry_msgs/")
    metadata.write_text(text.replace("message_count: 600", "message_count: 7"))
    recording = read(metadata.parent)
    assert_whole(recording)
    assert recording.notes == ("metadata.yaml counts 7 messages, the files hold 600",)


def test_a_type_that_cannot_be_parsed_spares_the_other_topics(tmp_path):
    extra = [("/odd", STAMPS[0], bags.make("std_msgs/String", "x"))]
    folder = bags.write_bag(tmp_path / "bag", extra + MESSAGES, "SQLITE3")
    edit(
        folder / "bag.db3",
        "UPDATE message_definitions SET encoded_message_definition = '<?!' WHERE id = 1",
    )
    assert_whole(read(folder))
    assert ep.inspect(folder)["topics"]["/odd"]["count"] == 1
    with pytest.raises(RecordingError, match="no usable definition of std_msgs/msg/String"):
        read(folder, features="/odd:data")


def test_a_humble_database_is_read_with_the_standard_types(tmp_path):
    database = bags.write_bag(tmp_path / "bag", MESSAGES, "SQLITE3") / "bag.db3"
    edit(database, "DROP TABLE message_definitions", "UPDATE schema SET schema_version = 3")
    assert_whole(read(database))


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_split_bag_without_metadata_whose_last_file_was_cut(tmp_path, storage, share):
    (tmp_path / "split").mkdir()
    for number, messages in ((2, MESSAGES[:100]), (10, MESSAGES[100:])):
        part = next(bags.write_bag(tmp_path / f"p{number}", messages, storage).glob("p*"))
        last = part.rename(tmp_path / f"split/run_{number}{part.suffix}")
    last.write_bytes(last.read_bytes()[: int(share * last.stat().st_size)])
    recording = read(tmp_path / "split")
    count = len(recording.frames)
    assert 100 < count < 300 if share else count == 50
    np.testing.assert_array_equal(recording.frames.poses, ESTIMATE[:count])
    assert last.name in recording.notes[-1]
    assert "lost" in recording.notes[-1]


def test_messages_still_in_a_databases_journal_are_read(tmp_path):
    database = bags.write_bag(tmp_path / "bag", MESSAGES, "SQLITE3") / "bag.db3"
    edit(
        database,
        "CREATE TABLE rest AS SELECT * FROM messages WHERE id > 100",
        "DELETE FROM messages WHERE id > 100",
    )
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM rest"
        )
        shutil.copytree(database.parent, tmp_path / "crashed")
    assert_whole(read(tmp_path / "crashed"))


def test_header_stamps_count_and_inspect_names_their_faults(tmp_path):
    messages = [(topic, time + 17 * 10**17, message) for topic, time, message in MESSAGES]
    assert_whole(read(bags.write_bag(tmp_path / "bag", messages)))
    messages[10:10] = [("/pose", messages[10][1], bags.pose_stamped(0, ESTIMATE[0]))]
    messages += [
        ("/tf_static", messages[-1][1], bags.tf(bags.transform(0, TRUTH[0], "base", "camera")))
    ]
    found = ep.inspect(bags.write_bag(tmp_path / "faulty", messages))
    topic = found["topics"]["/pose"]
    assert (topic["type"], topic["count"], topic["rate"]) == (
        "geometry_msgs/msg/PoseStamped",
        301,
        20,
    )
    assert all(
        any(words in fault for fault in topic["faults"])
        for words in ("1 stamps are zero", "go back", "log time")
    )
    assert found["tf"] == [{"parent": "base", "child": "camera", "static": True, "count": 1}]
    assert found["train"].endswith("--pose /pose --reference /groundtruth")


@pytest.mark.parametrize("build", [bags.pose_with_covariance, bags.odometry, bags.transform])
def test_every_pose_type_gives_the_same_frames(tmp_path, build):
    messages = [
        ("/pose", stamp, build(stamp, row)) for stamp, row in zip(STAMPS, ESTIMATE, strict=True)
    ]
    assert_whole(read(bags.write_bag(tmp_path / "bag", messages + MESSAGES[1::2])))


def test_an_input_covariance_can_say_lost_but_never_certain(tmp_path, pose_model):
    planar = np.diag([0.1, 0.1, 1e6, 1e6, 1e6, 0.1])
    covariances = [0.0, 9999.0, 1.7e308, np.nan, planar]
    messages = [
        ("/odom", t, bags.odometry(t, p, c))
        for t, p, c in zip(STAMPS, ESTIMATE, covariances, strict=False)
    ]
    result = ep.predict(pose_model, bags.write_bag(tmp_path / "bag", messages), device="cpu")
    assert result.answered.tolist() == [True, False, False, False, True]
    assert all(reason.startswith("lost") for reason in result.reasons[1:4])
    assert result.covariance[0].diagonal().min() > 1e-7


def test_the_chosen_detection_is_followed(tmp_path):
    cup, can = ("cup", 0.9, TRUTH[0]), ("can", 0.5, ESTIMATE[0])
    found = [[cup, can], [can, cup], [], [cup], [("can", 0.1, TRUTH[9]), can]]
    bag = bags.write_bag(
        tmp_path / "bag",
        [("/seen", t, bags.detections(t, f)) for t, f in zip(STAMPS, found, strict=False)],
    )
    frames = read(bag, pose="/seen:can").frames
    assert frames.stamps_ns.tolist() == STAMPS[:5].tolist()
    assert frames.poses[[0, 1, 4]].tolist() == [ESTIMATE[0].tolist()] * 3
    assert frames.faults[2] == frames.faults[3] == "lost: no detection of can"
    assert "choose a target among can, cup" in read(bag).frames.faults[0]


def test_features_come_from_fields_or_from_unstamped_arrays(tmp_path):
    layout, messages = bags.make("std_msgs/MultiArrayLayout", [], 0), []
    for k, stamp in enumerate(STAMPS[:5]):
        values = np.float32([k] * (3 if k == 4 else 2))
        messages += [("/array", stamp, bags.make("std_msgs/Float32MultiArray", layout, values))] * (
            k != 2
        )
        messages += [
            ("/odom", stamp + 10**7, bags.odometry(stamp, ESTIMATE[k], np.arange(36), speed=k))
        ]
    bag = bags.write_bag(tmp_path / "bag", messages)
    frames = read(
        bag, features="/odom:twist.twist.linear.x,pose.covariance[7]", pose="/odom"
    ).frames
    assert frames.features.tolist() == [[k, 7] for k in range(5)]
    frames = read(bag).frames
    assert frames.features[[0, 1, 3], 0].tolist() == [0, 1, 3]
    assert [fault.partition(":")[0] for fault in frames.faults] == [
        "",
        "",
        "unpaired",
        "",
        "invalid",
    ]
    with pytest.raises(
        RecordingError, match=r"twist\.speed is not a numeric field.*twist, covariance"
    ):
        read(bag, features="/odom:twist.speed", pose="/odom")


def test_a_chain_over_tf_and_tf_static_is_composed_and_a_missing_link_is_named(tmp_path):
    arm, mount, seen = trajectory(1, 300), trajectory(2, 1)[0], ESTIMATE
    messages = [
        (
            "/tf_static",
            STAMPS[0],
            bags.tf(
                bags.transform(0, mount, "wrist", "camera"),
                bags.transform(0, mount, "map", "table"),
            ),
        )
    ]
    for stamp, wrist, thing in zip(STAMPS, arm, seen, strict=True):
        messages += [("/tf", stamp, bags.tf(bags.transform(stamp, wrist, "/base", "wrist")))]
        messages += [("/tf", stamp + 1, bags.tf(bags.transform(stamp, thing, "camera", "object")))]
    bag = bags.write_bag(tmp_path / "bag", messages)
    expected = poses.compose(poses.compose(arm, mount), seen)
    recording = read(bag, pose="/tf:base:object", reference="/tf:object:base")
    assert recording.frame_id == "base"
    assert np.abs(poses.error(recording.frames.poses, expected)).max() < 1e-9
    assert np.abs(poses.error(recording.reference.values, poses.inverse(expected))).max() < 1e-9
    assert (
        np.abs(
            poses.error(read(bag, pose="/tf:object:base").frames.poses, poses.inverse(expected))
        ).max()
        < 1e-9
    )
    for sources in (
        {"pose": "/tf:table:object"},
        {"pose": "/tf:base:object", "reference": "/tf:table:object"},
    ):
        with pytest.raises(RecordingError, match=r"no link joins 'map'.*'base'"):
            read(bag, **sources)
    with pytest.raises(RecordingError, match="no frame 'cup' among base, camera"):
        read(bag, pose="/tf:base:cup")


def test_an_unused_image_topic_costs_no_memory(tmp_path):
    image = bags.make(
        "sensor_msgs/Image", bags.header(0), 500, 500, "mono8", 0, 500, np.zeros(250_000, np.uint8)
    )
    messages = sorted(
        MESSAGES + [("/image", stamp, image) for stamp in STAMPS[:160]], key=lambda m: m[1]
    )
    bag = bags.write_bag(tmp_path / "bag", messages)
    tracemalloc.start()
    recording, peak = read(bag), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_whole(recording)
    assert peak < 160 * 250_000 / 5


def test_an_ambiguous_or_absent_topic_lists_the_choices(tmp_path):
    bag = bags.write_bag(tmp_path / "bag", bags.pose_topics(STAMPS[:3], a=TRUTH, b=TRUTH))
    with pytest.raises(RecordingError, match="choose one of /a, /b with --pose"):
        read(bag)
    with pytest.raises(RecordingError, match=r"has no /c; .* are /a, /b"):
        read(bag, pose="/c")
