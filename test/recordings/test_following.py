"""Sources that must be followed through time: slow links on /tf, and look-alike detections."""

import bags
import numpy as np
import pytest
from support import PERIOD_NS, START_NS, kind_of, trajectory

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


def test_look_alikes_are_matched_in_the_fixed_frame(tmp_path):
    """While nothing is detected, the wrist moves as far as the two cans are apart."""
    cans = poses.moved(poses.IDENTITY, np.array([[0, 0, 0.5, 0, 0, 0], [0.12, 0, 0.5, 0, 0, 0]]))
    cameras = poses.moved(poses.IDENTITY, np.outer(np.arange(-10, 20).clip(0, 10), np.eye(6)[0]))
    cameras[:, 0] *= 0.012
    seen, messages = poses.compose(poses.inverse(cameras)[:, None], cans), []
    for row, stamp in enumerate(STAMPS[:30]):
        found = [("can", 0.9, seen[row, 0]), ("can", 0.8, seen[row, 1])] * (not 10 <= row < 20)
        link = bags.tf(bags.transform(stamp, cameras[row], "base", "camera"))
        messages += [("/tf", stamp, link)] * (row > 0)
        messages += [("/seen", stamp, bags.detections(stamp, found))]
    sources = ep.Sources(pose="/seen:can", features="/seen:can", camera="/tf:base:camera")
    frames = read_recording(bags.write_bag(tmp_path / "bag", messages), sources).frames
    assert [kind_of(f) for f in frames.faults] == ["camera", *[""] * 9, *["lost"] * 10, *[""] * 10]
    np.testing.assert_allclose(frames.poses[20:], seen[20:, 0])
    assert frames.features[20:].tolist() == [[0.9]] * 10
