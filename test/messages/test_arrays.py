import bags
import numpy as np
import pytest
from support import PERIOD_NS, PRECISE, assert_same_matrices, frames_of, white_run

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.detections import DETECTIONS, POSE_ARRAY, ArrayFollower
from evidential_pose.ros.objects import MAX_OBJECTS, Objects, Seen

AT = np.array([0, 0, 1.0, 0, 0, 0, 1])


def pose_array(stamp_ns, rows):
    return bags.make("geometry_msgs/PoseArray", bags.header(stamp_ns), list(map(bags.pose, rows)))


def test_targets_are_matched_by_id_then_by_class():
    found = [
        (label, 0.9, AT + k * np.eye(7)[0]) for k, label in enumerate(["can", "box", "can", "can"])
    ]
    message = bags.detections(0, found)
    message.detections[2].id = "left"
    parts = ArrayFollower(["box", "left", "can_1", "can_2", "cup"], DETECTIONS)(message)
    assert [part.values[0] for part in parts[:4]] == [1, 2, 0, 3]
    assert parts[4].fault == "lost: no detection of cup"


@pytest.mark.parametrize("speed", [0.002, 0.01, 0.04])
@pytest.mark.parametrize("seed", range(4))
def test_like_objects_that_pass_80_mm_apart_are_never_swapped_with_the_flag_down(
    precise_model, speed, seed
):
    rng, follower = np.random.default_rng(seed), ArrayFollower(["a", "b"], POSE_ARRAY)
    first = ep.Predictor(precise_model)
    predictors, down = [first, first.sibling()], 0
    for row in range(300):
        x = 0.25 * np.cos(row * speed / 0.25)
        truth = AT + np.outer([1, -1], [x, 0.04, 0, 0, 0, 0, 0])
        seen = poses.moved(truth, PRECISE * rng.standard_normal((2, 6)))
        seen = rng.permutation(seen)[rng.random(2) > 0.05] if row else seen
        parts = follower(pose_array(row * PERIOD_NS, seen))
        frames = [ep.Frame(part.stamp_ns, part.values, fault=part.fault) for part in parts]
        estimates = [one.update(frame) for one, frame in zip(predictors, frames, strict=True)]
        for estimate, own in zip(estimates, truth, strict=True):
            down += not estimate.takeover
            assert estimate.takeover or np.abs(estimate.pose - own)[:3].max() < 0.04
    assert down > 300


def test_siblings_share_one_engine_and_give_what_each_would_alone(precise_model):
    streams = [white_run(seed, 40)[2] for seed in range(3)]
    streams[1][20] = 0
    first = ep.Predictor(precise_model)
    predictors = [first, first.sibling(), first.sibling()]
    for frames in zip(*map(frames_of, streams), strict=True):
        last = [one.update(frame) for one, frame in zip(predictors, frames, strict=True)]
    assert {id(one.engine) for one in predictors} == {id(first.engine)}
    for found, stream in zip(last, streams, strict=True):
        alone = ep.Predictor(precise_model).run(frames_of(stream))
        np.testing.assert_allclose(found.pose, alone.poses[-1], atol=1e-6)
        assert_same_matrices(found.covariance, alone.covariance[-1])


def test_cans_are_told_apart_after_the_wrist_has_moved_by_their_distance_unseen():
    follower, cans = ArrayFollower(["can_1", "can_2"], POSE_ARRAY), [AT, AT + 0.12 * np.eye(7)[0]]
    for row, x in [*((row, 0) for row in range(10)), (20, 0.12)]:
        camera = poses.IDENTITY + x * np.eye(7)[0]
        array = follower.read(
            pose_array(row * PERIOD_NS, poses.compose(poses.inverse(camera), cans))
        )
        parts = follower.follow(array, camera)
    np.testing.assert_allclose([poses.compose(camera, part.values) for part in parts], cans)


def objects_after(messages):
    """`messages` holds each one's (label, x) pairs."""
    main = ep.Predictor(ep.load_model("untrained"))
    objects = Objects(main, lambda _: main.sibling())
    objects.is_wanted = True
    rng, history = np.random.default_rng(0), []
    for row, found in enumerate(messages):
        frame = ep.Frame(row * PERIOD_NS)
        places = (
            poses.moved(AT + x * np.eye(7)[0], PRECISE * rng.standard_normal(6)) for _, x in found
        )
        seen = [
            Seen(one[0], frame._replace(pose=at.tolist()))
            for one, at in zip(found, places, strict=True)
        ]
        objects.update(frame, seen, None, 0.0)
        history.append({one.id: round(one.estimate.pose[0], 2) for one in objects.tracked()})
    return objects, history


def test_an_id_does_not_pass_to_the_part_that_a_pick_uncovers():
    _, history = objects_after(
        [[("can", 0), ("can", 0.3)]] * 10
        + [[("can", 0.3)]] * 3
        + [[("can", 0.3), ("can", 0.04)]] * 10
    )
    assert history[9] == {"1": 0, "2": 0.3}
    assert history[-1].keys() == {"2", "3"}


def test_objects_beyond_the_limit_wait_and_several_classes_have_no_safest():
    objects, history = objects_after([[("can", 0.1 * k) for k in range(MAX_OBJECTS + 5)]] * 3)
    assert sorted(history[-1].values()) == pytest.approx(0.1 * np.arange(MAX_OBJECTS), abs=0.011)
    assert objects.ask(ep.Tolerance(), "")
    assert not objects_after([[("can", 0), ("box", 0.3)]] * 3)[0].ask(ep.Tolerance(), "")


def test_no_object_is_followed_until_someone_asks():
    main, frame = ep.Predictor(ep.load_model("untrained")), ep.Frame(0, AT.tolist())
    main.configure(ep.TakeoverSettings(tolerance=ep.Tolerance(half_widths=[1] * 6)))
    main.update(frame)
    (objects := Objects(main, lambda _: main.sibling())).update(
        frame, [Seen("can", frame)], None, 0.0
    )
    assert not objects.tracked()
    assert objects.ask(ep.Tolerance(), "")[0].reason.startswith("starting")
    objects.update(frame, [Seen("can", frame)], None, 0.0)
    assert [one.id for one in objects.tracked()] == ["1"]
