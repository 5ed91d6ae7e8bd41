import itertools
import subprocess
import sys

import numpy as np
import pytest
from depth_scenes import (
    MATRIX,
    TRUTH,
    depth_of,
    estimated,
    write_depth_folder,
    write_mesh,
)
from support import assert_same_matrices

import evidential_pose as ep
from evidential_pose.geometry import poses

pytestmark = pytest.mark.ros
GIVEN = estimated(12)


def stamped(message, stamp_ns, frame_id):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
    message.header.frame_id = frame_id
    return message


def position_of(message):
    return [getattr(message.pose.pose.position, axis) for axis in "xyz"]


def test_a_replayed_folder_gives_predicts_numbers_and_the_markers_show_the_depth(live, tmp_path):
    from sensor_msgs.msg import CompressedImage
    from visualization_msgs.msg import MarkerArray

    mesh, depths = write_mesh(tmp_path / "box.ply"), [depth_of(TRUTH)] * 11 + [depth_of()]
    folder = write_depth_folder(tmp_path / "run", GIVEN, depths)
    expected = ep.predict(ep.load_model("untrained"), folder, mesh=mesh)
    with live.live_node("untrained", mesh=mesh, input_timeout=60) as probe:
        markers = probe.listen(MarkerArray, "markers")
        probe.publisher(CompressedImage, "input/depth")  # The node follows this type.
        topics = [f"--{role}-topic={probe.namespace}/input/{role}" for role in ("pose", "depth")]
        subprocess.run(
            [sys.executable, "-m", "evidential_pose", "replay", folder, *topics],
            check=True,
            timeout=60,
        )
        probe.wait(lambda: len(probe.got["pose"]) == 12)
        probe.wait(lambda: markers and "contradicted" in markers[-1].markers[0].text)
    assert expected.is_confirmed[:11].all()
    got = probe.got["pose"]
    np.testing.assert_allclose(list(map(position_of, got)), expected.poses[:, :3], atol=1e-6)
    assert_same_matrices(
        np.reshape([m.pose.covariance for m in got], (-1, 6, 6)), expected.covariance
    )
    shown = {marker.ns: marker.points for marker in markers[-1].markers}
    assert len(shown["seen_through"]) > 100 and not shown["supported"]
    assert all(abs(point.z - GIVEN[-1, 2]) < 0.1 for point in shown["seen_through"])


@pytest.mark.usefixtures("more_types")
def test_each_object_has_its_mesh_and_late_poses_find_their_depth_through_tf(live, tmp_path):
    from geometry_msgs.msg import PoseArray, TransformStamped
    from sensor_msgs.msg import CameraInfo, Image
    from tf2_msgs.msg import TFMessage

    from evidential_pose.ros.runtime import STATIC

    sides, other = np.array([0.06, 0.1, 0.08]), poses.moved(TRUTH, [-0.2, 0, 0, 0, 0, 0])
    seen = poses.moved([TRUTH, other], [-0.05, 0, 0, 0, 0, 0])
    depth = np.minimum(depth_of(seen[0]), depth_of(seen[1], sides=sides))
    meshes = f"a={write_mesh(tmp_path / 'a.ply')},b={write_mesh(tmp_path / 'b.stl', sides)}"
    options = {"object_names": "a_1,b_1", "mesh": meshes, "depth_topic": "cam/depth/image"}
    with live.live_node("untrained", ready=False, input_timeout=60, **options) as probe:
        got = [probe.listen(live.PoseWithCovarianceStamped, f"{n}_1/pose") for n in "ab"]
        topics = {
            Image: "cam/depth/image",
            CameraInfo: "cam/depth/camera_info",
            PoseArray: "input/pose",
        }
        out = {
            kind: probe.node.create_publisher(kind, topic, 100) for kind, topic in topics.items()
        }
        static, link = (
            probe.node.create_publisher(TFMessage, "/tf_static", STATIC),
            TransformStamped(child_frame_id="ir"),
        )
        link.transform.translation.x = 0.05
        static.publish(TFMessage(transforms=[stamped(link, 0, "colour")]))
        probe.wait(
            lambda: all(one.get_subscription_count() for one in (static, *out.values())),
            live.COMPILING,
        )

        def look(stamp):
            """An empty image follows the part's, and only then comes the pose."""
            out[CameraInfo].publish(CameraInfo(width=320, height=240, k=MATRIX.ravel().tolist()))
            for later, pixels in ((0, depth), (3 * 10**7, 0 * depth)):
                image = Image(
                    height=240, width=320, encoding="16UC1", step=640, data=pixels.tobytes()
                )
                out[Image].publish(stamped(image, stamp + later, "ir"))
            found = [live.pose_message(0, estimated(1, at, stamp)[0]).pose for at in (TRUTH, other)]
            out[PoseArray].publish(stamped(PoseArray(poses=found), stamp, "colour"))
            probe.executor.spin_once(0.1)
            return min(map(len, got)) >= 6

        stamps = itertools.count(10**9, 10**8)
        probe.wait(lambda: look(next(stamps)))
    for messages, truth in zip(got, (TRUTH, other), strict=True):
        assert np.linalg.norm(position_of(messages[-1]) - truth[:3]) < 0.004
