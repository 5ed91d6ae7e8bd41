"""A box before a wall, as a depth camera and a biased estimator see it."""

import bags
import numpy as np
import trimesh
from PIL import Image
from support import write_folder

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.simulation.depth import CAMERA_MATRIX, box_mesh, posed, render, sensed

SIDES = np.array([0.12, 0.08, 0.05])
TRUTH = poses.moved(poses.IDENTITY, [0.03, -0.02, 0.6, 0.7, 0.5, 0.3])
BIAS = np.array([0.004, -0.003, 0.025, 0.04, -0.03, 0.02])
WALL = box_mesh([2, 2, 0.01]) + np.array([0, 0, 0.9])
MATRIX = np.diag([0.5, 0.5, 1]) @ CAMERA_MATRIX
TIGHT = ep.TakeoverSettings(tolerance=ep.Tolerance(half_widths=[0.015] * 3 + [0.17] * 3))


def write_mesh(path, sides=SIDES):
    trimesh.creation.box(sides).export(path)
    return path


def depth_of(*parts, sides=SIDES):
    """Return 320x240 millimetres of boxes at these poses."""
    scene = np.concatenate([WALL, *(posed(box_mesh(sides), pose) for pose in parts)])
    return np.uint16(1000 * sensed(render(scene, MATRIX, (240, 320)), np.random.default_rng(0)))


def estimated(count, truth=TRUTH, seed=0):
    noise = np.random.default_rng(seed).normal(0, [0.001] * 3 + [0.01] * 3, (count, 6))
    return poses.moved(truth, BIAS + noise)


def frames_of(given, depth, **fields):
    return [
        ep.Frame(10**9 + k * 10**8, pose.tolist(), depth=depth, camera_matrix=MATRIX, **fields)
        for k, pose in enumerate(given)
    ]


def metres_off(pose, truth=TRUTH):
    return np.linalg.norm(poses.error(truth, pose)[..., :3], axis=-1)


def depth_message(stamp_ns, depth, frame="camera", encoding="16UC1"):
    fields = *depth.shape, encoding, 0, depth[0].nbytes, depth.ravel().view("u1")
    return bags.make("sensor_msgs/Image", bags.header(stamp_ns, frame), *fields)


def write_depth_folder(folder, given, depths, truth=None):
    """Write poses at 10 Hz, each with one of some depth images in turn."""
    stamps = 10**9 + 10**8 * np.arange(len(given))
    write_folder(folder, stamps, truth, given)
    for index, depth in enumerate(depths):
        Image.fromarray(depth).save(folder / f"{index}.png", compress_level=1)
    lines = (f"{t / 1e9:.3f} {k % len(depths)}.png\n" for k, t in enumerate(stamps))
    (folder / "depth.txt").write_text("".join(lines))
    info = f"width: 320\nheight: 240\nk: {MATRIX.ravel().tolist()}\n"
    (folder / "camera_info.yaml").write_text(info)
    return folder
