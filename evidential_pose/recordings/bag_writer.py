"""Write serialised messages as one MCAP file."""

from collections.abc import Iterable, Mapping

from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from evidential_pose.files import PathLike, atomic_path


def write_mcap(
    path: PathLike, types: Mapping[str, str], messages: Iterable[tuple[str, int, bytes]]
) -> None:
    """Write (topic, log time, CDR bytes) for topics of the given standard types."""
    store = get_typestore(Stores.ROS2_JAZZY)
    with atomic_path(path) as scratch:
        folder = scratch.with_name(f"{scratch.name}.bag")
        with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
            connections = {
                topic: writer.add_connection(topic, kind, typestore=store)
                for topic, kind in types.items()
            }
            for topic, time_ns, data in messages:
                writer.write(connections[topic], max(time_ns, 0), data)
        next(folder.glob("*.mcap")).rename(scratch)
