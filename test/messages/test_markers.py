import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import frames_of, white_run

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.markers import MARKER_ARRAY, serialise_markers
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.definitions import standard_types

TOLERANCE = ep.Tolerance(
    half_widths=[0.1, 0.2, float("inf"), 1, 1, 1], grasp_pose=[0.1, 0, 0, 0, 0, 0.6, 0.8]
)
RESULT = ep.Predictor(ep.load_model("untrained")).run(frames_of(white_run(0, 60)[2]))


def by_rclpy(data):
    from rclpy.serialization import deserialize_message
    from visualization_msgs.msg import MarkerArray

    return deserialize_message(data, MarkerArray)


def by_rosbags(data):
    return standard_types().deserialize_cdr(data, MARKER_ARRAY)


def xyz(value):
    return np.array([value.x, value.y, value.z])


def rotation_in(marker):
    return Rotation.from_quat([*xyz(marker.pose.orientation), marker.pose.orientation.w])


@pytest.mark.parametrize("read", [by_rosbags, pytest.param(by_rclpy, marks=pytest.mark.ros)])
@pytest.mark.parametrize("frame_id", ["", "caméra"])
def test_the_markers_have_the_geometry_of_the_estimate(read, frame_id):
    estimate = list(RESULT)[-1]._replace(frame_id=frame_id)
    found = {marker.ns: marker for marker in read(serialise_markers(estimate, TOLERANCE)).markers}
    assert {marker.header.frame_id for marker in found.values()} == {frame_id}
    rng = np.random.default_rng(0)
    for name in ("covariance", "aleatoric", "epistemic"):
        marker = found[name]
        points = rng.multivariate_normal(estimate.pose[:3], getattr(estimate, name)[:3, :3], 50_000)
        local = rotation_in(marker).inv().apply(points - xyz(marker.pose.position))
        inside = np.linalg.norm(2 * local / xyz(marker.scale), axis=1) <= 1
        assert inside.mean() == pytest.approx(0.95, abs=0.004)
    grasp, box = poses.compose(estimate.pose, TOLERANCE.grasp_pose), found["tolerance"]
    np.testing.assert_allclose([xyz(box.pose.position), xyz(box.scale)], [grasp[:3], [0.2, 0.4, 1]])
    np.testing.assert_allclose(rotation_in(box).as_matrix(), poses.matrices(grasp), atol=1e-12)
    arrows = [rotation_in(found[f"axis_{axis}"]).apply([1, 0, 0]) for axis in "xyz"]
    np.testing.assert_allclose(np.transpose(arrows), poses.matrices(estimate.pose), atol=1e-12)
    assert found["reason"].text.replace("\n", " ").endswith(estimate.reason or "go")
    assert found["reason"].scale.x > 0


def test_a_predicted_bag_has_markers_in_the_colour_of_each_action(tmp_path):
    estimate = white_run(0, 200)[2]
    estimate[150], estimate[180, 0] = 0, np.nan
    settings = ep.TakeoverSettings(tolerance=TOLERANCE)
    result = ep.Predictor(ep.load_model("untrained"), settings).run(frames_of(estimate))
    ep.save_estimates(result, tmp_path / "out.mcap", TOLERANCE)
    bag, words = Bag(tmp_path / "out.mcap"), []
    bag.visit([("/evidential_pose/markers", lambda _, message: words.append(message.markers[0]))])
    bag.close()
    colours = {m.text.partition("\n")[0]: (m.color.r > 0.5, m.color.g > 0.5) for m in words}
    assert colours == {
        "go": (False, True),
        "look again": (True, True),
        "call person": (True, False),
    }
