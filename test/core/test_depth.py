import subprocess
import sys

import numpy as np
import pytest
import trimesh
from numba import typeof
from scipy.spatial.transform import Rotation

from evidential_pose.core.depth import align
from evidential_pose.core.depth.diagnosis import DepthDiagnosis
from evidential_pose.core.depth.fit import DepthFit, Outcome
from evidential_pose.core.depth.image import depth_image, noise_at
from evidential_pose.core.depth.mesh import load_mesh, sample_surface
from evidential_pose.core.depth.view import view_of
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses
from evidential_pose.geometry.rotations import pose_in
from evidential_pose.simulation.depth import CAMERA_MATRIX, box_mesh, posed, render, sensed
from evidential_pose.takeover.causes import FAULTS, SET_UP


def pose_at(position, angles=(0, 0, 0)):
    return np.r_[position, Rotation.from_euler("xyz", angles).as_quat()]


SIDES = np.array([0.12, 0.08, 0.05])
BOX, CAN = box_mesh(SIDES), trimesh.creation.cylinder(0.04, 0.1, sections=48).triangles
TRUTH = pose_at([0.03, -0.02, 0.6], [0.7, 0.5, 0.3])
PRIOR = np.diag(np.array([0.011, 0.011, 0.045, 0.1, 0.1, 0.1]) ** 2)
TIGHT = PRIOR / 100
GIVEN = poses.moved(TRUTH, [0.012, -0.008, 0.04, 0.08, -0.06, 0.05])
WALL = posed(box_mesh([2, 2, 0.01]), pose_at([0, 0, 0.9]))
FIT = DepthFit(BOX)
ABSENT = ["scipy", "torch", "PIL", "networkx", "charset_normalizer"]


def seen(*objects, noise=0.002, holes=0.02):
    return sensed(render(np.concatenate([WALL, *objects])), np.random.default_rng(0), noise, holes)


DEPTH = seen(posed(BOX, TRUTH))


def assert_finds(fit, truth=TRUTH, metres=0.003, radians=0.04):
    error = poses.error(truth, fit.pose)
    assert fit.outcome is Outcome.CONFIRMED
    assert np.linalg.norm(error[:3]) < metres and np.linalg.norm(error[3:]) < radians
    assert error @ np.linalg.solve(fit.covariance + fit.bias, error) < 12.6
    assert np.linalg.eigvalsh(fit.covariance).min() > 0


def assert_falls_back(fit, given, prior):
    assert fit.outcome is Outcome.INCONCLUSIVE
    assert np.array_equal(fit.pose, given) and np.array_equal(fit.covariance, prior)
    assert not fit.bias.any() and not fit.information.any()


def test_the_renderer_gives_a_slanted_planes_depth():
    pose = pose_at([0, 0, 1], [0.4, -0.3, 0])
    normal, (v, u) = poses.matrices(pose)[:, 2], np.mgrid[:480, :640]
    rays = np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(CAMERA_MATRIX).T
    depth = render(posed(box_mesh([2.5, 2.5, 0]), pose))
    assert depth == pytest.approx(normal[2] / (rays @ normal), rel=1e-6)


@pytest.mark.parametrize(("scale", "noise"), [(1, 0), (1, 0.012), (0.3, 0.002), (2.5, 0.002)])
def test_a_part_is_found_at_any_size_and_noise(scale, noise):
    depth = seen(posed(scale * BOX, TRUTH), noise=noise)
    assert_finds(DepthFit(scale * BOX).fit(GIVEN, PRIOR, depth, CAMERA_MATRIX), radians=0.06)


@pytest.mark.parametrize("noise", [0.004, 0.016])
def test_the_noise_is_read_from_the_image(noise):
    pose, depth = pose_in(TRUTH), seen(posed(BOX, TRUTH), noise=noise)
    image = depth_image(depth, CAMERA_MATRIX)
    found = noise_at(image, view_of(sample_surface(BOX), pose, 20).surface, pose, 6.0)
    assert found == pytest.approx(noise * TRUTH[2] ** 2, rel=0.3)


def test_the_information_is_the_derivative_of_the_pull():
    depth = render(np.concatenate([WALL, posed(BOX, TRUTH)]))
    image, part = depth_image(depth, CAMERA_MATRIX), sample_surface(BOX)
    view = view_of(part, pose_in(TRUTH), 20)
    off_edges = (SIDES / 2 - np.abs(view.surface[:, :3]) > 0.012).sum(1) == 2
    view = view._replace(surface=view.surface[off_edges])

    def equations(step):
        pose = pose_in(poses.moved(TRUTH, step))
        return align.match(image, view, pose, 0.03, 0.03, part.size).equations[0]

    steps = np.diag([0.002] * 3 + [0.05] * 3)
    slopes = np.array([equations(-step)[:, 6] - equations(step)[:, 6] for step in steps]) / 2
    expected = steps @ equations(np.zeros(6))[:, :6] @ steps
    assert slopes @ steps == pytest.approx(expected, abs=0.05 * expected.max())


def test_a_cans_spin_stays_with_the_estimator():
    truth = pose_at(TRUTH[:3], [2.2, 0.3, 0])
    axis = np.r_[0, 0, 0, poses.matrices(truth)[:, 2]]
    spun = poses.moved(truth, 0.3 * axis)
    given = poses.moved(spun, [0.005, 0, 0.02, 0, 0, 0])
    fit = DepthFit(CAN).fit(given, PRIOR, seen(posed(CAN, truth)), CAMERA_MATRIX)
    assert_finds(fit, spun)
    assert axis @ (fit.covariance + fit.bias) @ axis == pytest.approx(0.1**2, rel=0.05)


def test_a_slide_along_a_bar_whose_ends_are_out_of_view_stays_with_the_estimator():
    bar, truth = box_mesh([0.9, 0.06, 0.06]), pose_at([0, 0, 0.6], [0.7, 0, 0])
    given = poses.moved(truth, [0.01, 0.01, 0.03, 0, 0, 0])
    fit = DepthFit(bar).fit(given, PRIOR, seen(posed(bar, truth)), CAMERA_MATRIX)
    assert_finds(fit, poses.moved(truth, [0.01, 0, 0, 0, 0, 0]))
    assert fit.covariance[0, 0] >= 0.9 * PRIOR[0, 0]


def test_the_sensors_bias_is_kept_apart_and_does_not_spoil_a_good_estimator():
    fitter = DepthFit(BOX)
    for fitter.sensor_bias in (0.002, 0.008):
        bias = fitter.fit(GIVEN, PRIOR, DEPTH, CAMERA_MATRIX).bias
        assert np.sqrt(bias[2, 2]) == pytest.approx(0.6 * fitter.sensor_bias, 0.15)
    for prior, metres in ((PRIOR, 0.0015), (TIGHT, 0.001)):
        assert_finds(FIT.fit(TRUTH, prior, DEPTH * 1.004, CAMERA_MATRIX), metres=metres)


def test_frames_origins_and_units_do_not_matter():
    plain = FIT.fit(GIVEN, PRIOR, DEPTH, CAMERA_MATRIX)
    T_parent_depth, offset = pose_at([1, 2, -3], [1, 2, 3]), pose_at([0.1, -0.2, 0.05])
    given = poses.compose(T_parent_depth, poses.compose(GIVEN, offset))
    maps = poses.axes(given) @ poses.adjoint(offset) @ poses.axes(GIVEN).T
    millimetres = np.rint(1000 * DEPTH).astype(">u2")
    moved = DepthFit(BOX - offset[:3]).fit(
        given, maps @ PRIOR @ maps.T, millimetres, CAMERA_MATRIX, poses.inverse(T_parent_depth)
    )
    expected = poses.compose(T_parent_depth, poses.compose(plain.pose, offset))
    assert_finds(moved, expected, 0.001, 0.005)
    maps = poses.axes(expected) @ poses.adjoint(offset) @ poses.axes(plain.pose).T
    assert moved.bias.diagonal() == pytest.approx((maps @ plain.bias @ maps.T).diagonal(), 0.1)
    in_part = (moved.points - moved.pose[:3]) @ poses.matrices(moved.pose) + offset[:3]
    assert np.abs(2 * in_part / SIDES).max(1) == pytest.approx(1)


def test_an_image_of_any_layout_needs_no_kernel_of_its_own():
    usual = typeof(depth_image(DEPTH, CAMERA_MATRIX))
    frozen = np.frombuffer(DEPTH.tobytes(), np.float32).reshape(DEPTH.shape)
    for depth in (frozen, np.asfortranarray(DEPTH), np.float64(DEPTH), np.uint16(1000 * DEPTH)):
        assert_finds(FIT.fit(GIVEN, PRIOR, depth, CAMERA_MATRIX))
        assert typeof(depth_image(depth, CAMERA_MATRIX)) == usual


def test_a_part_that_is_half_hidden_is_found_and_one_that_is_hidden_falls_back():
    def behind(x):
        return seen(posed(BOX, TRUTH), posed(box_mesh([0.3, 0.4, 0.01]), pose_at([x, 0, 0.48])))

    half = FIT.fit(GIVEN, PRIOR, behind(0.175), CAMERA_MATRIX)
    assert_finds(half, metres=0.005, radians=0.06)
    assert half.shares[:2] == pytest.approx([0.5, 0.5], abs=0.1)
    assert_falls_back(FIT.fit(GIVEN, PRIOR, behind(0), CAMERA_MATRIX), GIVEN, PRIOR)


@pytest.mark.parametrize("nothing", [0, np.nan, np.inf, -1])
def test_holes_are_no_evidence(nothing):
    holed, on_part = seen(posed(BOX, TRUTH), holes=0.3), render(posed(BOX, TRUTH)) > 0
    assert_finds(FIT.fit(GIVEN, PRIOR, np.where(holed > 0, holed, nothing), CAMERA_MATRIX))
    glass = np.where(on_part & (holed > 0), nothing, seen())
    assert_falls_back(FIT.fit(TRUTH, PRIOR, glass, CAMERA_MATRIX), TRUTH, PRIOR)


@pytest.mark.parametrize(
    "position", [(0, 0, -0.6), (0, 0, 0), (5, 0, 0.6), (0, 0, 1e7), [np.nan] * 3]
)
def test_a_pose_out_of_view_falls_back(position):
    fit = FIT.fit(pose_at(position), PRIOR, DEPTH, CAMERA_MATRIX)
    assert fit.outcome is Outcome.INCONCLUSIVE


def test_empty_space_and_a_part_that_is_elsewhere_contradict():
    absent = FIT.fit(TRUTH, PRIOR, seen(), CAMERA_MATRIX)
    assert absent.outcome is Outcome.CONTRADICTED and absent.shares[align.SEEN_THROUGH] > 0.9
    too_deep = poses.moved(TRUTH, [0, 0, 0.06, 0, 0, 0])
    assert FIT.fit(too_deep, TIGHT, DEPTH, CAMERA_MATRIX).outcome is Outcome.CONTRADICTED


@pytest.mark.parametrize("other", [CAN, 0.7 * BOX, 1.4 * BOX, box_mesh([0.5, 0.5, 0.05])])
def test_another_object_is_not_confirmed(other):
    fit = FIT.fit(TRUTH, PRIOR, seen(posed(other, TRUTH)), CAMERA_MATRIX)
    assert fit.outcome is not Outcome.CONFIRMED


def test_neither_winding_nor_inner_faces_matter():
    mixed = np.concatenate([BOX[::2], BOX[1::2, ::-1], 0.8 * BOX])
    assert_finds(DepthFit(mixed).fit(GIVEN, PRIOR, DEPTH, CAMERA_MATRIX))


@pytest.mark.parametrize(
    ("depth", "matrix", "words"),
    [
        (DEPTH.astype(np.uint8), CAMERA_MATRIX, "uint16"),
        (DEPTH[..., None], CAMERA_MATRIX, "one channel"),
        (DEPTH[:0], CAMERA_MATRIX, "shape"),
        (DEPTH, np.zeros((3, 3)), "camera_matrix"),
        (DEPTH, CAMERA_MATRIX.T, "camera_matrix"),
        (DEPTH[::2, ::3], CAMERA_MATRIX, "own intrinsics"),
    ],
)
def test_a_bad_image_or_matrix_is_named(depth, matrix, words):
    with pytest.raises(SettingsError, match=words):
        FIT.fit(GIVEN, PRIOR, depth, matrix)


@pytest.mark.parametrize("fault", [None, 0, 1, 2, "scale"])
def test_a_fault_of_the_set_up_is_named(fault):
    rng, diagnosis = np.random.default_rng(1), DepthDiagnosis()
    mesh = {0: BOX + np.array([0, 0, 0.025]), "scale": 1.5 * BOX}.get(fault, BOX)
    fitter, matrix = DepthFit(mesh), CAMERA_MATRIX + 20 * (fault == 2) * np.eye(3, k=2)
    for z in np.linspace(0.4, 0.8, 8):
        truth = pose_at([*rng.uniform(-0.05, 0.05, 2), z], rng.uniform(0, 6, 3))
        depth = render(posed(BOX, truth) + np.array([0.025 * (fault == 1), 0, 0]))
        given = poses.moved(truth, np.r_[0.05 * truth[:3], 0, 0, 0] + rng.normal(0, 0.001, 6))
        diagnosis.add(fitter.fit(given, PRIOR, np.where(depth > 0, depth, 1.5), matrix))
    cause = diagnosis.fault and FAULTS[diagnosis.fault][1]
    if fault is None:
        assert not cause
    elif fault == "scale":
        assert "another part or scale" in cause
    else:
        assert [each for each in SET_UP if each in cause] == [SET_UP[fault]]


def test_meshes_load_from_a_package_with_no_other_library(tmp_path, monkeypatch):
    (folder := tmp_path / "share/cell").mkdir(parents=True)
    for name in ("a.ply", "a.obj", "a.STL"):
        trimesh.creation.box(1000 * SIDES).export(folder / name)
    (folder / "a.obj").write_bytes(b"# pi\xe8ce\n" + (folder / "a.obj").read_bytes())
    monkeypatch.setenv("AMENT_PREFIX_PATH", f"{tmp_path / 'other'}:{tmp_path}")
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))\n"
        "from evidential_pose.core.depth.mesh import load_mesh\n"
        "for kind in 'ply', 'obj', 'STL': print(load_mesh(f'package://cell/a.{kind}', 1e-3).max())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert np.array(printed.split(), float) == pytest.approx([0.06] * 3)


def test_a_bad_mesh_is_named(tmp_path):
    trimesh.creation.box(1000 * SIDES).export(tmp_path / "mm.ply")
    trimesh.PointCloud(BOX[:, 0]).export(tmp_path / "cloud.ply")
    (tmp_path / "cut.ply").write_bytes((tmp_path / "mm.ply").read_bytes()[:-30])
    names = {"mm": "millimetres", "cloud": "faces", "cut": "cannot be read", "no": "existing"}
    for name, words in names.items():
        with pytest.raises(SettingsError, match=words):
            load_mesh(tmp_path / f"{name}.ply")
    with pytest.raises(SettingsError, match="AMENT_PREFIX_PATH"):
        load_mesh("package://nowhere/a.ply")
