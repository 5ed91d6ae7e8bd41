"""The depth fit beside small_gicp and Open3D, on single real depth images.

    OMP_NUM_THREADS=1 python benchmarks/depth.py FOLDER

FOLDER has `cases.csv`, with a row for each look: group, depth, mesh, fx, fy, cx, cy, the given pose
(x, y, z, qx, qy, qz, qw) and the true one (true_x, ...). Peers that are not installed are left out.
"""

import csv
import importlib.util
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from timing import print_race, processor, race

import evidential_pose as ep
from evidential_pose.core.depth.mesh import load_mesh, sample_surface
from evidential_pose.core.depth.view import view_of
from evidential_pose.geometry import poses
from evidential_pose.geometry.rotations import pose_in
from evidential_pose.simulation.depth import box_mesh, posed, render, sensed

POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
TOLERANCES = ((0.02, 0.17), (0.01, 0.1))
REACHES = (0.05, 0.02, 0.008)
"""Metres within which the peers pair points, in three rounds."""


@cache
def product(mesh, tolerance):
    """Return a function from a first look to (pose, covariance, accepted)."""
    settings = ep.TakeoverSettings(
        tolerance=ep.Tolerance(half_widths=np.repeat(tolerance, 3).tolist())
    )
    predictor = ep.Predictor(ep.load_model("untrained"), settings, mesh=mesh)

    def look(depth, camera_matrix, given):
        predictor.reset()
        frame = ep.Frame(10**9, given.tolist(), depth=depth, camera_matrix=camera_matrix)
        found = predictor.update(frame)
        return given if found.pose is None else found.pose, found.covariance, not found.takeover

    return look


def small_gicp(source, target, matrix):
    """Return the 4x4 pose that generalised ICP finds."""
    import small_gicp as library

    target, tree = library.preprocess_points(target, 0.003)
    source, _ = library.preprocess_points(source, 0.003)
    for reach in REACHES:
        options = {"max_correspondence_distance": reach, "max_iterations": 10}
        matrix = library.align(target, source, tree, matrix, "GICP", **options).T_target_source
    return matrix


def open3d(source, target, matrix):
    """Return the 4x4 pose that robust point-to-plane ICP finds."""
    import open3d as library

    icp, geometry = library.pipelines.registration, library.geometry
    clouds = [geometry.PointCloud(library.utility.Vector3dVector(p)) for p in (source, target)]
    clouds[1].estimate_normals(geometry.KDTreeSearchParamKNN(15))
    limit = icp.ICPConvergenceCriteria(max_iteration=10)
    for reach in REACHES:
        loss = icp.TransformationEstimationPointToPlane(icp.TukeyLoss(reach))
        matrix = icp.registration_icp(*clouds, reach, matrix, loss, limit).transformation
    return matrix


@cache
def peer(register, mesh, _):
    """Give a peer the points that our fit would see, and the depth around them, thinned."""
    part = sample_surface(load_mesh(mesh))

    def look(depth, camera_matrix, given):
        centre = poses.compose(given, np.r_[part.centre, 0, 0, 0, 1])
        source = view_of(part, pose_in(centre), 20).surface[:, :3] + part.centre
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = poses.matrices(given), given[:3]
        if centre[2] < part.size or len(source) < 20:
            return given, None, False
        pixels = (source @ matrix[:3, :3].T + given[:3]) @ camera_matrix.T
        pixels = pixels[:, :2] / pixels[:, 2:]
        box = np.array([pixels.min(0) - 25, pixels.max(0) + 25]).clip(0, depth.shape[::-1])
        (left, top), (right, bottom) = box.astype(int)
        stride = max(1, max(right - left, bottom - top) // 90)
        crop = depth[top:bottom:stride, left:right:stride]
        v, u = np.nonzero(crop)
        if len(u) < 100:
            return given, None, False
        rays = np.c_[left + stride * u, top + stride * v, np.ones(len(u))]
        target = rays @ np.linalg.inv(camera_matrix).T * crop[v, u, None] / 1000
        matrix = np.array(register(source, target, matrix))
        return poses.from_matrices(matrix[:3, 3], matrix[:3, :3]), None, False

    return look


def cases(folder):
    """Yield (group, mesh, depth, camera matrix, given pose, true pose)."""
    image = cache(lambda name: np.array(Image.open(folder / name), np.uint16))
    for row in csv.DictReader((folder / "cases.csv").read_text().splitlines()):
        matrix = np.array([[row["fx"], 0, row["cx"]], [0, row["fy"], row["cy"]], [0, 0, 1]], float)
        given, truth = (np.array([row[p + name] for name in POSE], float) for p in ("", "true_"))
        yield row["group"], folder / row["mesh"], image(row["depth"]), matrix, given, truth


def compare(folder, methods, tolerance):
    """Print each method's row, in CPU time. They take turns, so that drift hits all alike."""
    rows = {name: [] for name in methods}
    for group, mesh, depth, matrix, given, truth in cases(folder):
        for name, method in methods.items():
            look = method(mesh, tolerance)
            start = time.process_time()
            pose, covariance, accepted = look(depth, matrix, given)
            seconds, error = time.process_time() - start, poses.error(truth, pose)
            missed = (np.abs(poses.in_body(error, pose)) > np.repeat(tolerance, 3)).any()
            covered = accepted and error @ np.linalg.solve(covariance, error) < 12.59
            metres = np.linalg.norm(error[:3])
            rows[name].append((group == "wrong_object", missed, accepted, covered, metres, seconds))
    print(f"\n| {tolerance} | missed | median mm | median ms | accepted | of those missed ", end="")
    print("| covered | wrong object accepted |\n" + "|---" * 8 + "|")
    for name, values in rows.items():
        wrong, missed, accepted, covered, metres, seconds = map(np.array, zip(*values, strict=True))
        taken = accepted & ~wrong
        cells = [missed[~wrong].mean(), *(1000 * np.median(v[~wrong]) for v in (metres, seconds))]
        if taken.any():
            cells += [accepted[~wrong].mean(), missed[taken].mean(), covered[taken].mean()]
            cells += [(accepted & missed)[wrong].mean()]
        print(f"| {name} | " + " | ".join(f"{cell:.3f}" for cell in cells) + " |")


def scaling(folder):
    """Time a larger image, a larger mesh and ten objects, on rendered depth."""
    truth = poses.moved(poses.IDENTITY, [0.02, 0.01, 0.6, 0.7, 0.5, 0.2])
    given, rng = poses.moved(truth, [0.01, 0, 0.03, 0.05, 0, 0]), np.random.default_rng(0)
    small = large = trimesh.creation.box([0.12, 0.08, 0.05])
    while len(large.faces) < 10**6:
        large = large.subdivide()
    large.export(folder / "large.ply")
    for index in range(10):
        small.export(folder / f"{index}.ply")
    ten = [product(folder / f"{index}.ply", TOLERANCES[0]) for index in range(10)]
    start = time.process_time()
    dense = product(folder / "large.ply", TOLERANCES[0])
    print(f"\n{len(large.faces):,} faces load in {time.process_time() - start:.1f} s")
    scene = np.concatenate([posed(small.triangles, truth), box_mesh([3, 3, 0]) + np.eye(3)[2]])

    def inputs(width, height):
        matrix = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
        return (
            (1000 * sensed(render(scene, matrix, (height, width)), rng)).astype("u2"),
            matrix,
            given,
        )

    vga, hd = inputs(640, 480), inputs(1280, 720)
    calls = {
        "640x480": partial(ten[0], *vga),
        "1280x720": partial(product(folder / "0.ply", TOLERANCES[1]), *hd),
        "the large mesh": partial(dense, *vga),
        "ten objects": lambda: [look(*vga) for look in ten],
    }
    print_race("One look", race(calls))


if __name__ == "__main__":
    print(processor())
    peers = [each for each in (small_gicp, open3d) if importlib.util.find_spec(each.__name__)]
    others = {each.__name__: partial(peer, each) for each in peers}
    compare(Path(sys.argv[1]), {"ours": product, **others}, TOLERANCES[0])
    compare(Path(sys.argv[1]), {"ours": product}, TOLERANCES[1])
    with tempfile.TemporaryDirectory() as scratch:
        scaling(Path(scratch))
