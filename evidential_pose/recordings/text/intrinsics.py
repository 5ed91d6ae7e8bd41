"""A camera's intrinsics, from ROS's calibration file."""

from pathlib import Path

import yaml

from evidential_pose.errors import RecordingError
from evidential_pose.model.images import Lens, intrinsics_of

FILE = "camera_info.yaml"


def read_lens(path: Path) -> Lens:
    """Read what `camera_calibration` saves, or a CameraInfo as `ros2 topic echo` prints it."""
    try:
        found = next(yaml.safe_load_all(path.read_bytes()))
        matrix = found["camera_matrix"]["data"] if "camera_matrix" in found else found["k"]
        width, height = (found.get(f"image_{name}") or found[name] for name in ("width", "height"))
        intrinsics = intrinsics_of(list(map(float, matrix)), float(width), float(height))
    except (OSError, yaml.YAMLError, StopIteration, KeyError, TypeError, ValueError):
        intrinsics = None
    if intrinsics is None:
        raise RecordingError(
            f"{path} needs image_width, image_height and camera_matrix with 9 numbers in its data"
        )
    return Lens(intrinsics, float(width), float(height))
