"""Sources that must be followed through time: slow links on /tf, and look-alike detections."""

import bags
import numpy as np
import pytest
from support import PERIOD_NS, QUICK, START_NS, trajectory, white_run

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording

STAMPS, SEEN = START_NS + PERIOD_NS * np.arange(121), trajectory(0, 121)
CAMERAS = poses.moved(poses.IDENTITY, np.arange(121)[:, None] * [0.004, 0, 0, 0, 0, 0.003])


@pytest.mark.parametrize("every", [3, 10, 30])
def test_every_pose_behind_a_slow_link_is_served(tmp_path, every):
    messages = []
    for row, stamp in enumerate(STAMPS):
        links = [bags.transform(stamp, SEEN[row], "camera", "tag")]
        links += [bags.transform(stamp, CAMERAS[row], "base", "camera")] * (row % every == 0)
        messages += [("/tf", stamp, bags.tf(link)) for link in links]
    bag = bags.write_bag(tmp_path / "bag", messages)
    frames = read_recording(bag, ep.Sources(pose="/tf:base:tag")).frames
    assert frames.stamps_ns.tolist() == STAMPS.tolist()
    assert np.abs(poses.error(frames.poses, poses.compose(CAMERAS, SEEN))).max() < 1e-9

    sources = ep.Sources(pose="/tf:camera:tag", camera="/tf:base:camera")
    cameras = read_recording(bag, sources).frames.cameras
    assert np.abs(poses.error(cameras, CAMERAS))[every:].max() < 1e-9


def test_one_of_two_like_objects_is_followed_whatever_their_scores(tmp_path):
    rng, other, messages = np.random.default_rng(0), SEEN + 0.08 * np.eye(7)[0], []
    hidden = [*range(40, 45), *range(80, 121)]
    for row, stamp in enumerate(STAMPS):
        scores = np.add(rng.uniform(0.7, 0.9, 2), [row == 0, 0])
        found = [("can", scores[1], other[row]), ("can", scores[0], SEEN[row])]
        messages.append(("/seen", stamp, bags.detections(stamp, found[: 2 - (row in hidden)])))
    frames = read_recording(
        bags.write_bag(tmp_path / "bag", messages), ep.Sources(pose="/seen:can")
    ).frames
    lost = np.array(["look-alike" in fault for fault in frames.faults])
    assert np.flatnonzero(lost).tolist() == hidden[:25]
    np.testing.assert_array_equal(frames.poses[:100][~lost[:100]], SEEN[:100][~lost[:100]])
    np.testing.assert_array_equal(frames.poses[100:], other[100:])


def test_odometry_of_another_child_frame_is_invalid_with_both_names(tmp_path):
    stamps, truth, estimate = white_run(0, 300)

    def bag(child):
        messages = [
            ("/odom", t, bags.odometry(t, e)) for t, e in zip(stamps, estimate, strict=True)
        ]
        for _, _, message in messages:
            message.child_frame_id = child
        return bags.write_bag(tmp_path / child, messages + bags.pose_topics(stamps, truth=truth))

    model = ep.train(bag("base"), QUICK, progress=False)
    assert set(ep.predict(model, bag("sensor")).reasons) == {
        "invalid: child_frame_id is 'sensor', trained on 'base'"
    }
