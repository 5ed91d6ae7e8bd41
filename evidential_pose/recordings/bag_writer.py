"""Write serialised messages as one MCAP file."""

from collections.abc import Collection, Iterable, Mapping

from rosbags import interfaces as qos
from rosbags.rosbag2 import StoragePlugin, Writer

from evidential_pose.files import PathLike, atomic_path
from evidential_pose.recordings.definitions import standard_types

_NEVER = qos.QosTime(0, 0)
_LATCHED = qos.Qos(
    qos.QosHistory.KEEP_LAST,
    1,
    qos.QosReliability.RELIABLE,
    qos.QosDurability.TRANSIENT_LOCAL,
    _NEVER,
    _NEVER,
    qos.QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)


def write_mcap(
    path: PathLike,
    types: Mapping[str, str],
    messages: Iterable[tuple[str, int, bytes]],
    latched: Collection[str] = (),
) -> None:
    """Write (topic, log time, CDR bytes) for topics of the given standard types."""
    store = standard_types()
    with atomic_path(path) as scratch:
        folder = scratch.with_name(f"{scratch.name}.bag")
        with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
            connections = {}
            for topic, time_ns, data in messages:
                if topic not in connections:
                    profiles = [_LATCHED] * (topic in latched)
                    connections[topic] = writer.add_connection(
                        topic, types[topic], typestore=store, offered_qos_profiles=profiles
                    )
                writer.write(connections[topic], max(time_ns, 0), data)
        next(folder.glob("*.mcap")).rename(scratch)
