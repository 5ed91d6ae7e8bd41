"""/tf and Detection3DArray over DDS."""

import bags
import numpy as np
import pytest
from support import PRECISE

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.parts import pose_part

pytestmark = [pytest.mark.ros, pytest.mark.usefixtures("more_types")]
START_NS, PERIOD_NS = 10**12, 33_000_000
WIDE = {"tolerance.half_widths": [0.06] * 3 + [0.3] * 3, "input_timeout": 60}
MOUNT = np.array([0.02, 0, 0.05, 0, 0, 0.6, 0.8])


def camera_at(row):
    """A wrist that sways."""
    return poses.moved(poses.IDENTITY, np.sin(row / 15) * np.array([0.1, 0.05, 0, 0, 0.1, 0.1]))


def seen_from(camera, places, rng):
    seen = poses.compose(poses.inverse(camera), places)
    return poses.moved(seen, PRECISE * rng.standard_normal((*seen.shape[:-1], 6)))


def tf_message(stamp_ns, parent, child, pose):
    from rclpy.serialization import deserialize_message
    from tf2_msgs.msg import TFMessage

    message = bags.tf(bags.transform(stamp_ns, pose, parent, child))
    return deserialize_message(
        bytes(bags.STORE.serialize_cdr(message, message.__msgtype__)), TFMessage
    )


def test_the_readmes_first_command_puts_accepted_poses_on_tf(live):
    from tf2_msgs.msg import TFMessage

    from evidential_pose.ros.runtime import LATCHED

    part, rng = np.array([0.1, 0, 0.5, 0, 0, 0, 1]), np.random.default_rng(0)
    options = {"pose_topic": "/dope/pose", "camera_target": "base_link:camera", "tf_child": "part"}
    with live.live_node("untrained", **options, **WIDE) as probe:
        heard, accepted = probe.listen(TFMessage, "/tf"), probe.listen(live.PoseStamped, "accepted")
        probe.publisher(TFMessage, "/tf_static", LATCHED).publish(
            tf_message(0, "wrist", "camera", MOUNT)
        )
        arm, dope = (
            probe.publisher(TFMessage, "/tf"),
            probe.publisher(live.PoseStamped, "/dope/pose"),
        )
        probe.wait(lambda: arm.get_subscription_count() == 2)
        for row in range(30):
            stamp, wrist = START_NS + row * PERIOD_NS, camera_at(row)
            arm.publish(tf_message(stamp, "base_link", "wrist", wrist))
            seen = seen_from(poses.compose(wrist, MOUNT), part, rng)
            probe.send(dope, live.pose_message(stamp, seen, "camera"))
        probe.heartbeats(2)
    sent = [pose_part(m.transforms[0]) for m in heard if m.transforms[0].child_frame_id == "part"]
    assert [one[:3] for one in sent] == [pose_part(message)[:3] for message in accepted]
    assert (len(sent) > 15, sent[-1].frame_id) == (True, "base_link")
    np.testing.assert_allclose(sent[-1].values, part, atol=0.005)


class Bin:
    """Publishes its parts in any order, and misses some, as seen from a moving wrist."""

    def __init__(self, live, probe, places, label):
        from vision_msgs.msg import Detection3DArray

        self.live, self.probe, self.places, self.label = live, probe, dict(enumerate(places)), label
        self.row, self.rng = 0, np.random.default_rng(0)
        self.objects = probe.listen(Detection3DArray, "objects")
        self.cameras = probe.publisher(live.PoseStamped, "input/camera")
        self.detector = probe.publisher(Detection3DArray, "input/pose")

    def look(self, count=1, missed=0.03):
        for _ in range(count):
            self.row += 1
            stamp, camera, before = (
                START_NS + self.row * PERIOD_NS,
                camera_at(self.row),
                len(self.objects),
            )
            shown = [place for place in self.places.values() if self.rng.random() > missed]
            seen = self.rng.permutation(seen_from(camera, np.reshape(shown, (-1, 7)), self.rng))
            message = bags.detections(stamp, [(self.label, 0.9, pose) for pose in seen])
            self.cameras.publish(self.live.pose_message(stamp, camera, "base"))
            self.detector.publish(bytes(bags.STORE.serialize_cdr(message, message.__msgtype__)))
            self.probe.wait(lambda before=before: len(self.objects) > before)


def nearest(places, pose):
    apart = np.linalg.norm(places[:, :3] - pose[:3], axis=1)
    assert apart.min() < 0.01
    return apart.argmin()


def test_a_bin_of_twelve_like_parts_is_emptied_safest_first_with_no_swap(live):
    from evidential_pose.ros.client import PlannerClient

    grid = [[0.07 * (k % 4), 0.07 * (k // 4), 0.4 + 0.02 * (5 * k % 12)] for k in range(12)]
    places, picked = np.c_[grid, np.tile([0, 0, 0, 1], (12, 1))], []
    tolerance = ep.Tolerance(half_widths=WIDE["tolerance.half_widths"])
    with live.live_node("untrained", camera_topic="input/camera", **WIDE) as probe:
        client, cell = PlannerClient(probe.node, silence=20), Bin(live, probe, places, "can")
        cell.look(25)
        while cell.places:
            cell.look(4)
            cell.look(1, missed=0)
            pick, listed = client.pick(tolerance, 30), cell.objects[-1].detections
            scores = {one.id: one.results[0].hypothesis.score for one in listed}
            assert (pick.action, pick.frame_id, pick.object_id) == ("go", "base", listed[0].id)
            assert (len(listed), 1 - pick.risk) == (
                len(cell.places),
                pytest.approx(max(scores.values())),
            )
            picked.append(nearest(places, pick.pose))
            del cell.places[picked[-1]]
            if len(picked) == 3:  # The flag follows this one, whatever the others do.
                assert not client.takeover
                cell.look(1)
                probe.wait(lambda: client.takeover)
            assert client.reset(pick.object_id, 30)
        cell.look(1)
        assert client.pick(tolerance, 0.1).action == "idle"
        client.close()
    owners = {
        (one.id, nearest(places, np.array(pose_part(one.results[0].pose, one.header).values)))
        for message in cell.objects
        for one in message.detections
    }
    assert (len(owners), len(dict(owners)), sorted(picked)) == (12, 12, list(range(12)))
    assert places[picked[:4], 2].max() < places[picked[-4:], 2].min()  # The near ones are safer.


def test_names_of_any_spelling_keep_to_their_objects_while_the_wrist_moves_unseen(live):
    label, places = "003_ycbv-obj", np.array([[x, 0, 0.5, 0, 0, 0, 1] for x in (0, 0.05)])
    options = {"object_names": f"{label}_1,{label}_2", "camera_topic": "input/camera", **WIDE}
    with live.live_node("untrained", ready=False, **options) as probe:
        probe.got["takeover"] = probe.listen(live.Bool, "object_003_ycbv_obj_1/takeover")
        cell = Bin(live, probe, places, label)
        for count, missed in ((35, 0), (15, 1), (10, 0)):
            cell.look(count, missed)
    owners = {
        (one.id, nearest(places, np.array(pose_part(one.results[0].pose, one.header).values)))
        for message in cell.objects
        for one in message.detections
    }
    assert sorted(name for name, _ in owners) == [f"{label}_1", f"{label}_2"]
    assert [one.results[0].hypothesis.score > 0.95 for one in cell.objects[-1].detections] == [
        True
    ] * 2
    assert not any(one.results[0].hypothesis.score for one in cell.objects[45].detections)
