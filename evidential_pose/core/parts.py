"""Which track and which network a model has."""

from evidential_pose.core.engines import Engine
from evidential_pose.core.features import Tracker
from evidential_pose.core.format1 import Format1Network, Window
from evidential_pose.core.network import Network
from evidential_pose.core.rule import Rule
from evidential_pose.core.track.track import Track
from evidential_pose.model.manifest import Manifest


def track_for(manifest: Manifest) -> Tracker:
    """Return a new track for a model of poses."""
    if manifest.is_format_1:
        return Window(manifest.inputs)
    return (
        Track(manifest.tracking, manifest.inputs) if manifest.tracking else Tracker(manifest.inputs)
    )


def network_for(manifest: Manifest, engine: Engine) -> Network:
    """Return the network, or what stands in for one."""
    if manifest.is_format_1:
        return Format1Network(engine, manifest.inputs.symmetry())
    return Rule(engine) if manifest.inputs.is_untrained else Network(engine)
