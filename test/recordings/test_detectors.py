"""The arrays of tag detectors, TF trees that contradict themselves, and mono16."""

import shlex

import bags
import numpy as np
import pytest
from bags import covariant, header, make, pose
from support import START_NS, trajectory, wrist_run

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.geometry.tf import Conflicts, Transform
from evidential_pose.messages.images import image_part
from evidential_pose.model.images import ImageFormat
from evidential_pose.model.inputs import InputDescription
from evidential_pose.recordings import read_recording

STAMPS, TRUTH, ESTIMATE, _, CAMERAS = wrist_run(0, 20)
MOUNT, OTHER = trajectory(5, 1)[0], trajectory(6, 1)[0]
STAMPED = "geometry_msgs/PoseWithCovarianceStamped pose"
DETECTORS = {
    "apriltag_ros/AprilTagDetectionArray": (
        "AprilTagDetection[] detections",
        f"int32[] id, float64[] size, {STAMPED}",
        lambda k, v: (np.int32([k]), np.ones(1), bags.pose_with_covariance(0, v)),
    ),
    "isaac_ros_apriltag_interfaces/AprilTagDetectionArray": (
        "AprilTagDetection[] detections",
        f"string family, int32 id, {STAMPED}",
        lambda k, v: ("tag36h11", k, bags.pose_with_covariance(0, v)),
    ),
    "apriltag_msgs/AprilTagDetectionArray": (
        "AprilTagDetection[] detections",
        "string family, int32 id, int32 hamming, float32 decision_margin",
        lambda k, v: ("tag36h11", k, 0, 10.0 * k),
    ),
    "fiducial_msgs/FiducialTransformArray": (
        "FiducialTransform[] transforms",
        "int32 fiducial_id, geometry_msgs/Transform transform, float64 image_error, "
        "float64 object_error, float64 fiducial_area",
        lambda k, v: (k, pose(v, "Transform", "Vector3"), k, 0.5, v[2]),
    ),
    "aruco_msgs/MarkerArray": (
        "Marker[] markers",
        "uint32 id, geometry_msgs/PoseWithCovariance pose, float64 confidence",
        lambda k, v: (k, covariant(v), k),
    ),
    "aruco_opencv_msgs/ArucoDetection": (
        "MarkerPose[] markers",
        "uint16 marker_id, geometry_msgs/Pose pose",
        lambda k, v: (k, pose(v)),
    ),
}
FIDUCIALS, NO_POSES = "fiducial_msgs/FiducialTransformArray", "apriltag_msgs/AprilTagDetectionArray"
MARKERS, HAPPYPOSE = "ros2_aruco_interfaces/ArucoMarkers", "vision_msgs/Detection2DArray"


def item_of(kind):
    return f"{kind.split('/')[0]}/{DETECTORS[kind][0].split('[')[0]}"


for kind, (items, fields, _) in DETECTORS.items():
    bags.define(item_of(kind), fields)
    bags.define(kind, f"std_msgs/Header header, {items}")
bags.define(MARKERS, "std_msgs/Header header, int64[] marker_ids, geometry_msgs/Pose[] poses")


def array(kind, stamp, found):
    """`found` holds poses by id."""
    if kind == MARKERS:
        return make(kind, header(stamp), np.int64(list(found)), list(map(pose, found.values())))
    if kind == HAPPYPOSE:
        centre = make("vision_msgs/Pose2D", make("vision_msgs/Point2D", 320, 240), 0)
        each = bags.detections(stamp, [(str(k), k, v) for k, v in found.items()]).detections
        box = make("vision_msgs/BoundingBox2D", centre, 50, 50)
        each = [make("vision_msgs/Detection2D", header(stamp), d.results, box, "") for d in each]
    else:
        each = [make(item_of(kind), *DETECTORS[kind][2](k, v)) for k, v in found.items()]
    return make(kind, header(stamp), each)


def tags(kind, row):
    """Tag 7 is the part, and is hidden once. Tag 3 comes before it in every other message."""
    found = {3: OTHER} if row % 2 else {}
    return array(kind, STAMPS[row], found if row == 5 else found | {7: ESTIMATE[row]})


def link(values, parent, child, stamp=0):
    return bags.tf(bags.transform(stamp, values, parent, child))


def cell(path, sent, statics=(), count=20):
    """A wrist camera on /tf, the truth, and the (topic, message) pairs that `sent` gives a row."""
    statics = *statics, link(MOUNT, "flange", "camera")
    messages = [("/tf_static", STAMPS[0] - 1, message) for message in statics]
    flanges = poses.compose(CAMERAS, poses.inverse(MOUNT))
    for row, stamp in enumerate(STAMPS[:count]):
        messages += [("/tf", stamp, link(flanges[row], "base", "flange", stamp))]
        messages += [("/truth", stamp, bags.pose_stamped(stamp, TRUTH[row]))]
        messages += [(topic, stamp, message) for topic, message in sent(row)]
    return bags.write_bag(path / "bag", messages)


def suggested(bag):
    words = shlex.split(ep.inspect(bag)["start"])[5:]
    return ep.Sources(**{k[2:]: v for k, v in zip(words[::2], words[1::2], strict=True)})


@pytest.mark.parametrize("kind", [*(k for k in DETECTORS if k != NO_POSES), MARKERS, HAPPYPOSE])
def test_a_tag_is_suggested_and_read_by_its_id_with_its_quality(tmp_path, kind):
    bag = cell(tmp_path, lambda row: [("/tags", tags(kind, row))], count=12)
    sources = suggested(bag)
    assert sources.pose == "/tags:7"
    recording, seen = read_recording(bag, sources), np.arange(12) != 5
    frames = recording.frames
    assert frames.faults[5] == "lost: no detection of 7"
    np.testing.assert_array_equal(frames.poses[seen], ESTIMATE[:12][seen])
    np.testing.assert_allclose(poses.error(frames.cameras, CAMERAS[:12])[seen], 0, atol=1e-9)
    first = {FIDUCIALS: "image_error", HAPPYPOSE: "score", "aruco_msgs/MarkerArray": "confidence"}
    assert recording.feature_names[:1] == ((first[kind],) if kind in first else ())
    assert kind not in first or (frames.features[seen, 0] == 7).all()


def test_a_tag_on_tf_is_suggested_with_its_camera_and_its_detections(tmp_path):
    def sent(row):
        tag = link(ESTIMATE[row], "camera", "tag36h11:7", STAMPS[row])
        return [("/tags", tags(NO_POSES, row)), *[("/tf", tag)] * (row != 5)]

    sources = suggested(bag := cell(tmp_path, sent, count=12))
    assert (sources.pose, sources.camera) == ("/tf:camera:tag36h11:7", "/tf:base:camera")
    assert read_recording(bag, sources).frames.features.tolist() == [[0, 70]] * 11


def test_a_detector_of_boxes_alone_is_not_taken_for_the_poses(tmp_path):
    def sent(row):
        boxes = array(HAPPYPOSE, STAMPS[row], {1: poses.IDENTITY})
        return [("/boxes", boxes), ("/pose", bags.pose_stamped(STAMPS[row], ESTIMATE[row]))]

    bag = cell(tmp_path, sent, count=3)
    assert suggested(bag).pose == read_recording(bag).sources.pose == "/pose"


def test_a_model_takes_the_quality_of_whichever_tag_it_is_given(tmp_path):
    bag = cell(tmp_path, lambda row: [("/tags", tags(FIDUCIALS, row))], count=2)
    first = read_recording(bag, ep.Sources(pose="/tags:7"))
    like = InputDescription(
        sources=first.sources,
        types=first.types,
        feature_names=first.feature_names,
        period=0.05,
        longest_gap=1,
    )
    found = read_recording(bag, ep.Sources(pose="/tags:3"), like=like)
    assert found.frames.features[1].tolist() == [3, 0.5, OTHER[2]]


@pytest.mark.parametrize(
    ("statics", "moving", "words"),
    [
        ([], [(OTHER, "flange")], "one pose on /tf and another on /tf_static"),
        ([(OTHER, "base")], [], "two static parents, 'base' and 'flange'"),
        ([(OTHER, "flange")], [], "two static poses"),
        ([(MOUNT, "flange")], [(MOUNT * np.repeat([1, -1], [3, 4]), "flange")], None),
    ],
)
def test_a_frame_that_is_placed_twice_is_named_and_raises_the_flag(
    tmp_path, statics, moving, words
):
    def sent(row):
        extra = [link(*one, "camera", STAMPS[row]) for one in moving]
        return [("/tf", m) for m in (*extra, link(ESTIMATE[row], "camera", "tag", STAMPS[row]))]

    bag = cell(tmp_path, sent, [link(*one, "camera") for one in statics], count=20)
    notes, model = ep.inspect(bag)["notes"], ep.load_model("untrained")
    assert [words in note for note in notes] == [True] * bool(words)
    for sources in (suggested(bag), ep.Sources(pose="/tf:base:tag")):
        result = ep.predict(model, bag, sources=sources)
        assert result.answered.all() != bool(words)
        if words:
            assert result.takeover.all()
            assert set(result.reasons) == {f"invalid: {notes[0]}"}
    assert ep.predict(model, bag, sources=ep.Sources(pose="/tf:camera:tag")).answered.all()
    if words:
        with pytest.raises(RecordingError, match=words):
            read_recording(bag, ep.Sources(pose="/truth", reference="/tf:base:tag"))


def test_robots_in_namespaces_do_not_contradict_each_other(tmp_path):
    messages = []
    for robot, mount in (("r1", MOUNT), ("r2", OTHER)):
        messages += [(f"/{robot}/tf_static", 1, link(mount, "flange", "camera"))]
        messages += [(f"/{robot}/tf", 2, link(mount, "base", "flange", 2))]
    found = ep.inspect(bags.write_bag(tmp_path / "bag", messages))
    assert (len(found["tf"]), found["notes"]) == (4, [])


def conflict_after(*links):
    conflicts = Conflicts()
    for parent, child, seconds, values, is_static in links:
        conflicts.add(Transform(parent, child, START_NS + round(seconds * 1e9), values, is_static))
    return conflicts.between("a", "c")


def test_rival_parents_and_loops_are_conflicts_but_news_is_not():
    rivals = [(parent, "c", 0.02 * k, MOUNT, False) for k, parent in enumerate("aba")]
    assert "two parents" in conflict_after(*rivals)
    assert not conflict_after(*rivals, ("a", "c", 11, MOUNT, False))
    assert not conflict_after(*rivals[:2], ("a", "c", 1, MOUNT, False))
    assert "loop" in conflict_after(("a", "c", 0, MOUNT, True), ("c", "a", 0, MOUNT, True))
    assert not conflict_after(("a", "c", 0, MOUNT, True), ("a", "c", 60, OTHER, True))
    assert not conflict_after(("a", "c", 0, MOUNT, False), ("a", "c", 1, OTHER, True))


def test_mono16_is_intensity_unless_the_model_takes_depth():
    pixels = np.array([[0, 100, 1024], [4096, 40_000, 65_535]], np.uint16)
    image = image_part(make("sensor_msgs/Image", header(0), 2, 3, "mono16", 0, 6, pixels)).values
    mono, depth = ImageFormat.of(image, 64), ImageFormat(kind="depth", height=2, width=3)
    assert (mono.kind, mono.fault(image), depth.fault(image)) == ("mono", "", "")
    assert mono.shrink(image).tolist() == [[0, 10, 32], [64, 200, 255]]
    np.testing.assert_allclose(depth.shrink(image), pixels / 1000, rtol=1e-6)
