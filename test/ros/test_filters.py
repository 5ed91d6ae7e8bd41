"""What the node gives a Kalman filter, and a localiser that is parked."""

import numpy as np
import pytest

import evidential_pose as ep
from evidential_pose.messages.outputs import safe_to_rotate

pytestmark = pytest.mark.ros


def test_the_twist_is_predicts(live, odometry_model_path, odometry_model, drive):
    from geometry_msgs.msg import TwistWithCovarianceStamped
    from nav_msgs.msg import Odometry

    frames = drive.odometry.select(slice(40))
    with live.live_node(odometry_model_path, input_timeout=60) as probe:
        twists = probe.listen(TwistWithCovarianceStamped, "twist")
        publisher = probe.publisher(Odometry, "input/pose")
        for frame in frames:
            message = live.pose_message(frame.stamp_ns, frame.pose, "odom", Odometry)
            message.child_frame_id = "base_link"
            publisher.publish(message)
        probe.wait(lambda: len(twists) == 39 and not probe.takeover)
    expected, last = ep.Predictor(odometry_model).run(frames), twists[-1].twist
    assert twists[-1].header.frame_id == "base_link"
    assert (last.twist.linear.x, last.twist.angular.z) == pytest.approx(expected.twists[-1, [0, 5]])
    np.testing.assert_allclose(
        last.covariance,
        safe_to_rotate(expected.twist_covariance[-1]).ravel(),
        rtol=1e-3,
        atol=1e-12,
    )


def test_a_localiser_is_fused_and_is_not_due_until_the_robot_has_moved(
    live, localiser_model_path, localiser_model, drive
):
    from nav_msgs.msg import Odometry

    frames, place = drive.localiser.select(slice(30)), [5.0, 0, 0, 0, 0, 0, 1]
    options = {"input_timeout": 0.5, "max_age": ".inf", "tolerance.half_widths": [0.3] * 6}
    with live.live_node(localiser_model_path, "-r", "input/odometry:=odom", **options) as probe:
        fused = probe.listen(live.PoseWithCovarianceStamped, "pose_fusion")
        wheels = probe.publisher(Odometry, "odom")
        probe.node.create_timer(
            0.02, lambda: wheels.publish(live.pose_message(0, place, kind=Odometry))
        )
        publisher = probe.publisher(live.PoseWithCovarianceStamped, "input/pose")
        for frame in frames:
            message = live.pose_message(
                frame.stamp_ns, frame.pose, "map", live.PoseWithCovarianceStamped
            )
            message.pose.covariance = frame.covariance
            probe.send(publisher, message)
        place[0] += 0.1
        probe.heartbeats(15)
        assert not probe.takeover
        place[0] += 0.5
        probe.wait(lambda: probe.takeover and probe.reasons[-1].startswith("stale"))
    expected = ep.Predictor(localiser_model).run(frames, "fusion").covariance[-1]
    np.testing.assert_allclose(
        fused[-1].pose.covariance, safe_to_rotate(expected).ravel(), rtol=1e-3, atol=1e-12
    )
