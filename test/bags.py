"""Bags for tests, written with rosbags' own serialiser."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from evidential_pose.recordings.definitions import standard_types

STORE = get_typestore(Stores.EMPTY)
STORE.register(standard_types().fielddefs)


def make(kind, *values, store=STORE):
    package, name = kind.split("/")
    return store.types[f"{package}/msg/{name}"](*values)


def define(kind, fields):
    """Add a type that only the bag defines. `fields` are joined by commas."""
    STORE.register(get_types_from_msg(fields.replace(", ", "\n"), kind.replace("/", "/msg/")))


def header(stamp_ns, frame="camera", store=STORE):
    time = make("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9), store=store)
    return make("std_msgs/Header", *[0] * (store is not STORE), time, frame, store=store)


def pose(values, kind="Pose", point="Point"):
    parts = (
        make(f"geometry_msgs/{point}", *values[:3]),
        make("geometry_msgs/Quaternion", *values[3:]),
    )
    return make(f"geometry_msgs/{kind}", *parts)


def covariant(values, covariance=0.0):
    return make(
        "geometry_msgs/PoseWithCovariance", pose(values), np.resize(covariance, 36).astype(float)
    )


def pose_stamped(stamp_ns, values, store=STORE):
    return make(
        "geometry_msgs/PoseStamped", header(stamp_ns, store=store), pose(values), store=store
    )


def pose_with_covariance(stamp_ns, values, covariance=0.0):
    return make(
        "geometry_msgs/PoseWithCovarianceStamped", header(stamp_ns), covariant(values, covariance)
    )


def odometry(stamp_ns, values, covariance=0.0, speed=0.0, twist=None, twist_covariance=0.0):
    twist = [speed, 0, 0, 0, 0, 0] if twist is None else twist
    vectors = (make("geometry_msgs/Vector3", *half) for half in (twist[:3], twist[3:]))
    matrix = np.resize(twist_covariance, 36).astype(float)
    twist = make("geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", *vectors), matrix)
    return make("nav_msgs/Odometry", header(stamp_ns), "base", covariant(values, covariance), twist)


def transform(stamp_ns, values, parent="camera", child="object"):
    return make(
        "geometry_msgs/TransformStamped",
        header(stamp_ns, parent),
        child,
        pose(values, "Transform", "Vector3"),
    )


def tf(*transforms):
    return make("tf2_msgs/TFMessage", list(transforms))


def detections(stamp_ns, found):
    """`found` holds (class, score, pose). The inner stamps are 0."""
    box = make("vision_msgs/BoundingBox3D", pose([0] * 7), make("geometry_msgs/Vector3", 1, 1, 1))
    results = [
        make(
            "vision_msgs/ObjectHypothesisWithPose",
            make("vision_msgs/ObjectHypothesis", name, score),
            covariant(values),
        )
        for name, score, values in found
    ]
    each = [make("vision_msgs/Detection3D", header(0), [result], box, "") for result in results]
    return make("vision_msgs/Detection3DArray", header(stamp_ns), each)


def image(stamp_ns, pixels):
    height, width, _ = pixels.shape
    fields = height, width, "rgb8", 0, 3 * width, pixels.ravel()
    return make("sensor_msgs/Image", header(stamp_ns), *fields)


def camera_info(width, height, matrix):
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    numbers = np.zeros(5), np.array(matrix, float), np.zeros(9), np.zeros(12)
    return make("sensor_msgs/CameraInfo", header(0), height, width, "", *numbers, 0, 0, roi)


def pose_topics(stamps_ns, store=STORE, **topics):
    return [
        (f"/{topic}", stamp, pose_stamped(stamp, values[row], store))
        for row, stamp in enumerate(stamps_ns.tolist())
        for topic, values in topics.items()
    ]


def write_bag(path, messages, storage="MCAP", compression="NONE"):
    """Write (topic, log time, message) as a ROS 2 bag folder."""
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return _fill(path, writer, messages, STORE, STORE.serialize_cdr)


def write_ros1_poses(path, stamps_ns, **topics):
    store = get_typestore(Stores.ROS1_NOETIC)
    messages = pose_topics(stamps_ns, store, **topics)
    return _fill(path, rosbag1.Writer(path), messages, store, store.serialize_ros1)


def _fill(path, writer, messages, store, serialise):
    with writer:
        connections = {}
        for topic, time_ns, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store
                )
            writer.write(connections[topic], int(time_ns), serialise(message, message.__msgtype__))
    return path
