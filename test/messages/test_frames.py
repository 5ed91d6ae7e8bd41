import itertools
import math

import bags
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.geometry.tf import TransformBuffer
from evidential_pose.messages.camera import CameraJoin, own_transform
from evidential_pose.messages.outputs import safe_to_rotate
from evidential_pose.messages.parts import pose_part
from evidential_pose.messages.transforms import StaticLinks

BODY, MOUNT = [1, 2, 0, 0, 0, 0.6, 0.8], [0.2, 0, 0.8, 0.5, -0.5, 0.5, -0.5]


def test_odometry_of_the_cameras_body_is_composed_through_tf_or_refused():
    def joined(frame_id):
        join.waiting.append((0, ep.Frame(5, frame_id=frame_id)))
        return next(join.ready(math.inf))

    join = CameraJoin()
    join.buffer.add(own_transform(pose_part(bags.odometry(5, BODY))))
    assert joined("base").camera == joined("").camera == pytest.approx(BODY)
    assert joined("lens").fault.startswith("invalid: the camera's source gives the pose of 'base'")
    StaticLinks(join.buffer).add(True, bags.tf(bags.transform(0, MOUNT, "base", "lens")))
    assert joined("lens").camera == pytest.approx(poses.compose(BODY, MOUNT))


@pytest.mark.parametrize("parent", ["wrist", "head"])
def test_a_namespaces_static_link_overrules_the_global_one_in_any_order(parent):
    given = [(True, MOUNT, "wrist", "lens"), (False, BODY, parent, "lens")]
    given += [(False, BODY, name, "torn") for name in "ab"]
    for order in itertools.permutations(given):
        links = StaticLinks(buffer := TransformBuffer())
        for is_own, *link in order:
            links.add(is_own, bags.tf(bags.transform(0, *link)))
        assert list(buffer.conflicts.found) == ["torn"]
        assert buffer.lookup(buffer.chain("wrist", "lens", 9), 9) == pytest.approx(MOUNT)


@pytest.mark.parametrize("degrees", [0.1, 5, 30])
def test_a_filter_may_rotate_what_a_planar_model_gives_it(degrees):
    planar = np.diag([1e-4, 1e-4, 1e6, 1e6, 1e6, 4e-4])
    tilt = np.kron(np.eye(2), Rotation.from_euler("y", degrees, degrees=True).as_matrix())
    rotated = tilt @ safe_to_rotate(planar) @ tilt.T
    np.testing.assert_allclose(rotated.diagonal()[[0, 1, 5]], [1e-4, 1e-4, 4e-4])
    unknown_rotation = np.diag([1e-4, 2e-4, 3e-4, 1e6, 1e6, 1e6])
    np.testing.assert_array_equal(safe_to_rotate(unknown_rotation), unknown_rotation)
