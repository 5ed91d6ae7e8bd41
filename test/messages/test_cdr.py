import bags
import numpy as np
import pytest

from evidential_pose import Estimate
from evidential_pose.messages import cdr
from evidential_pose.messages.detections import DETECTIONS, LAYOUTS, detections_in
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.messages.parts import pose_part
from evidential_pose.messages.readers import READERS, Reader

pytestmark = pytest.mark.ros


def read(data, kind):
    from rclpy.serialization import deserialize_message

    from evidential_pose.ros.runtime import message_class

    return deserialize_message(data, message_class(kind))


@pytest.mark.parametrize("frame_id", ["a" * length for length in range(9)] + ["kaméra"])
def test_rclpy_reads_what_we_serialise(frame_id):
    pose, matrices = np.arange(7.0), np.arange(108.0).reshape(3, 6, 6)
    estimate = Estimate(12_000_000_345, np.float32(0.25), "why", frame_id, pose, *matrices)
    flag, risk, *stamped = map(read, dict(serialise(estimate)).values(), OUTPUT_TYPES.values())
    assert (flag.data, risk.data) == (True, 0.25)
    for message, matrix in zip(stamped, matrices, strict=True):
        header, p, q = message.header, message.pose.pose.position, message.pose.pose.orientation
        assert (header.stamp.sec, header.stamp.nanosec, header.frame_id) == (12, 345, frame_id)
        assert [p.x, p.y, p.z, q.x, q.y, q.z, q.w] == pose.tolist()
        assert message.pose.covariance.tolist() == matrix.ravel().tolist()


@pytest.mark.parametrize("is_little", [True, False])
@pytest.mark.parametrize("name", ["a" * length for length in range(1, 9)] + ["kaméra"])
def test_we_read_what_rosbags_writes(name, is_little):
    def read_back(message):
        data = bags.STORE.serialize_cdr(message, message.__msgtype__, little_endian=is_little)
        return READERS[message.__msgtype__](Reader(bytes(data)))

    def found(message):
        every = detections_in(message, LAYOUTS[DETECTIONS])
        return [(*one[:3], *one.part[:3], list(one.part.covariance)) for one in every]

    stamp, rows = 12_000_000_345, np.arange(14.0).reshape(2, 7)
    pose = bags.make("geometry_msgs/PoseStamped", bags.header(stamp, name), bags.pose(rows[0]))
    assert pose_part(read_back(pose)) == pose_part(pose)
    links = bags.tf(*(bags.transform(stamp, row, name, name * 2) for row in rows))
    assert list(map(pose_part, read_back(links).transforms)) == [*map(pose_part, links.transforms)]
    array = bags.detections(stamp, [(name, 0.5, row) for row in rows])
    array.detections[0].id = name * 3
    assert found(read_back(array)) == found(array)


def test_numpy_values_arrive_whole():
    assert read(cdr.boolean(np.True_), cdr.BOOL).data is True
    assert read(cdr.boolean(np.False_), cdr.BOOL).data is False
    array = read(cdr.float64_array(np.float32([1.5, -2])), "std_msgs/msg/Float64MultiArray")
    assert list(array.data) == [1.5, -2]
