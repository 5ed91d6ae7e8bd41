"""Keep the demo and the tests away from any real robot."""

import os
from collections.abc import MutableMapping

_PEER_SETTINGS = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
)


def isolate(environment: MutableMapping[str, str]) -> None:
    """Confine DDS to shared memory and a domain of this process's own, so that no socket opens."""
    for name in _PEER_SETTINGS:
        environment.pop(name, None)
    environment.update(
        RMW_IMPLEMENTATION="rmw_fastrtps_cpp",
        ROS_AUTOMATIC_DISCOVERY_RANGE="SYSTEM_DEFAULT",
        FASTDDS_BUILTIN_TRANSPORTS="SHM",
        ROS_DOMAIN_ID=str(120 + os.getpid() % 100),
    )
    if environment.get("ROS_DISTRO") == "humble":  # Its Fast DDS may not know those settings.
        environment["ROS_LOCALHOST_ONLY"] = "1"
