import numpy as np
from scipy.spatial.transform import Rotation, Slerp
from support import join, rotation_of, trajectory

from evidential_pose.geometry.interpolation import interpolate

MS = 1_000_000


def test_interpolation_is_linear_and_spherical():
    values = join(
        np.array([[0.0, 0, 1], [1, 0, 1]]), Rotation.from_rotvec([[3, 0, 0], [-3, 0.1, 0]])
    )
    (found,) = interpolate(np.array([0, 100 * MS]), values, np.array([25 * MS]), 0.25)
    expected = Slerp([0, 1], rotation_of(values))(0.25)
    np.testing.assert_allclose(found[:3], [0.25, 0, 1])
    assert (rotation_of(found) * expected.inv()).magnitude() < 1e-9


def test_occlusions_gaps_and_the_ends_are_never_bridged():
    stamps, values = 10 * MS * np.arange(30), trajectory(0, 30)
    stamps[20:] += 2000 * MS
    values[5], values[10] = 0, [0, 0, 0, 0, 0, 0, 1]
    at = MS * np.array([-5, 0, 35, 45, 50, 55, 95, 100, 115, 190, 1000, 2205, 2300])
    known = np.isfinite(interpolate(stamps, values, at, 0.25)).all(1)
    assert (at[known] // MS).tolist() == [0, 35, 115, 190, 2205]


def test_a_trajectory_may_start_at_the_origin():
    values = np.array([[0.0, 0, 0, 0, 0, 0, 1], [0.01, 0, 0, 0, 0, 0, 1]])
    stamps = np.array([0, 10 * MS])
    np.testing.assert_array_equal(interpolate(stamps, values, stamps, 0.25), values)
