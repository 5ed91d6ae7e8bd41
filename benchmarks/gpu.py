"""Every GPU check and timing, with no need for ROS: `python benchmarks/gpu.py` or `make gpu`."""

import subprocess
import sys
from pathlib import Path

from evidential_pose import EvidentialPoseError
from evidential_pose.core.engines import resolve_device

COMMANDS = [
    "-m pytest -m gpu test/core test/model test/learning",
    "benchmarks/network_call.py --device cuda",
    "benchmarks/devices.py",
]

if __name__ == "__main__":
    try:
        resolve_device("cuda")
    except EvidentialPoseError as error:
        sys.exit(str(error))
    root = Path(__file__).parents[1]
    sys.exit(max(subprocess.call([sys.executable, *line.split()], cwd=root) for line in COMMANDS))
