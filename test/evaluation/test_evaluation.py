import base64
import itertools
import json
import os
import re
import shutil
import subprocess

import bags
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support import (
    QUICK,
    coverage,
    noisy_run,
    rotation_of,
    run_cli,
    trajectory,
    wrist_run,
    write_folder,
)

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses

STAMPS, TRUTH, _ = noisy_run(70, 2000)
STDS = np.repeat([0.004, 0.01], 3)


def topic_bag(tmp_path, errors, covariances):
    estimate = poses.moved(TRUTH, -errors)
    messages = [
        ("/odom", t, bags.odometry(t, p, c))
        for t, p, c in zip(STAMPS, estimate, covariances, strict=True)
    ]
    return bags.write_bag(tmp_path / "bag", messages + bags.pose_topics(STAMPS, reference=TRUTH))


def gaussian():
    return STDS * np.random.default_rng(0).standard_normal((2000, 6))


@pytest.mark.parametrize(
    ("claimed", "share", "grade"), [(1, 0.95, "good"), (0.5, 0.21, "bad"), (2, 1, "caution")]
)
def test_another_estimators_covariance_is_judged_without_a_model(tmp_path, claimed, share, grade):
    bag = topic_bag(tmp_path, gaussian(), [np.diag((claimed * STDS) ** 2)] * 2000)
    evaluation = ep.evaluate_topic("/odom", bag)
    figures = evaluation.figures
    assert figures["coverage"] == pytest.approx(share, abs=0.02)
    assert figures["nees_mean"] == pytest.approx(6 / claimed**2, rel=0.05)
    assert figures["sharpness"] == pytest.approx(1, abs=0.03)
    assert evaluation.verdict.grade == grade


def test_episodes_delays_and_flips_are_counted(tmp_path):
    errors, covariances = gaussian(), np.tile(np.diag(STDS**2), (2000, 1, 1))
    errors[100:120, 0] = errors[500:510, 0] = 0.2
    covariances[104:130] *= 400
    errors[1000:1030, 3:] = rotation_of(TRUTH[1000:1030]).apply([0, 3.1, 0])
    covariances[1000:1030] *= 400
    covariances[1500] = 0
    figures = ep.evaluate_topic("/odom", topic_bag(tmp_path, errors, covariances)).figures
    assert (
        figures["scored"],
        figures["episodes"],
        figures["missed_episodes"],
        figures["takeovers"],
    ) == (1999, 3, 1, 3)
    assert figures["takeovers_per_hour"] == pytest.approx(3 * 36, rel=1e-3)
    assert (figures["detection_delay_mean"], figures["detection_delay_max"]) == pytest.approx(
        (0.1, 0.2)
    )
    assert figures["missed_when_accepted"] == pytest.approx(14 / 1943)
    assert figures["flip_axis"] == "y"


def test_an_episode_counts_by_how_long_the_flag_was_down_in_it(tmp_path):
    errors, covariances = gaussian(), np.tile(np.diag(STDS**2), (2000, 1, 1))
    errors[:, 0] = 0.2
    covariances[:3] *= 400
    lineup = ep.LineupSettings(align=["none"])
    figures = ep.evaluate_topic(
        "/odom", topic_bag(tmp_path, errors, covariances), lineup=lineup
    ).figures
    assert (figures["episodes"], figures["missed_episodes"]) == (1, 1)
    assert figures["longest_accepted_miss"] == pytest.approx(99.8)


def test_a_topic_of_zero_covariances_says_so(tmp_path):
    with pytest.raises(RecordingError, match="not supplied"):
        ep.evaluate_topic("/odom", topic_bag(tmp_path, gaussian(), [0.0] * 2000))


def test_our_own_recorded_output_scores_as_the_model_does(
    capsys, pose_model_path, pose_model, tmp_path
):
    stamps, truth, estimate = noisy_run(71, 400)
    folder, box = (
        write_folder(tmp_path / "run", stamps, truth, estimate),
        ["--tolerance", *[0.02] * 3, *[0.1] * 3],
    )
    run_cli(capsys, "predict", pose_model_path, folder, "--output", tmp_path / "o.mcap", *box)
    with AnyReader([tmp_path / "o.mcap"]) as reader:
        messages = [
            (c.topic, time, reader.deserialize(data, c.msgtype))
            for c, time, data in reader.messages()
        ]
    bag = bags.write_bag(tmp_path / "bag", messages + bags.pose_topics(stamps, reference=truth))
    run_cli(capsys, "evaluate", pose_model_path, folder, "--json", tmp_path / "a.json", *box)
    run_cli(
        capsys,
        "evaluate",
        bag,
        "--topic",
        "/evidential_pose/pose",
        "--json",
        tmp_path / "b.json",
        *box,
    )
    a, b = (json.loads((tmp_path / name).read_text()) for name in ("a.json", "b.json"))
    assert 0.5 < a["accepted"] < 0.9
    for name in ("coverage", "nees_mean", "accepted", "autonomy", "takeovers", "missed_output"):
        assert b[name] == pytest.approx(a[name], rel=1e-5)


def test_a_steady_offset_is_bias_not_noise_and_a_span_holds_data_out(tmp_path):
    truth = trajectory(0, 2000)
    errors = 0.001 * np.random.default_rng(0).standard_normal((2000, 6)) + [0, 0, 0.044, 0, 0, 0]
    folder = write_folder(tmp_path / "run", STAMPS, truth, poses.moved(truth, -errors))
    model = ep.train(folder, QUICK.updated({"lineup.span": (0, 70)}), device="cpu", progress=False)
    later = ep.evaluate(model, folder, lineup=ep.LineupSettings(span=(70, 100)), device="cpu")
    assert re.search(r"bias of 4[34]\.\d mm on z \(noise [01]\.\d mm\)", later.summary())
    assert (model.manifest.summary.frames, later.figures["frames"]) == (1400, 600)
    assert abs(later.figures["output_error"]["bias"][2]) < 0.001
    assert np.median(later.scored.stds[:, 2]) < 0.002
    assert "trained on" not in later.summary()
    assert "trained on" in ep.evaluate(model, folder, device="cpu").verdict.headline


def test_the_report_opens_offline_in_a_browser_and_names_stay_text(pose_model, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not browser:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH")
    name, page = "<img src=x onerror=document.title='broken'>$x^", tmp_path / "report.html"
    evaluation = ep.evaluate(
        pose_model, write_folder(tmp_path / name, *noisy_run(72)), device="cpu"
    )
    evaluation.save_report(page)
    assert not re.search(r'https?:|<script|<link|src="(?!data:)', page.read_text())
    probe = """<script>onload = () => document.body.replaceChildren("FOUND" + btoa(JSON.stringify([
        document.title, document.querySelector("h1").innerText, document.body.innerText,
        [...document.images].map(image => image.naturalWidth)])) + "END")</script>"""
    page.write_text(page.read_text() + probe)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    words = [f"--{flag}" for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(
        [browser, *words, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    title, headline, text, widths = json.loads(
        base64.b64decode(re.search("FOUND(.*)END", done.stdout)[1])
    )
    assert (title, headline) == ("Pose uncertainty report", evaluation.verdict.headline)
    assert name in text
    assert len(widths) == 3
    assert min(widths) > 1000


def test_picks_are_what_a_planner_gets_frame_by_frame(pose_model, tmp_path):
    stamps, truth, estimate = noisy_run(73, 400)
    settings = ep.TakeoverSettings(tolerance={"half_widths": [0.02] * 3 + [0.1] * 3})
    predictor, waits = ep.Predictor(pose_model, settings), []
    for start in range(0, 341, 30):
        predictor.reset()
        frames = ep.Frames(stamps, estimate).select(slice(start, start + 60))
        go = (k / 20 for k, frame in enumerate(frames) if predictor.update(frame).action == "go")
        waits += itertools.islice(go, 1)
    folder = write_folder(tmp_path / "run", stamps, truth, estimate)
    picks = ep.evaluate(pose_model, folder, settings).figures["picks"]
    assert max(waits) > 0.5
    assert (picks["picks"], picks["grasps"]) == (12, len(waits))
    assert picks["median_wait"] == pytest.approx(np.median(waits))


def test_the_fixed_frame_is_scored_against_a_truth_that_does_not_shake(wrist_model, tmp_path):
    stamps, truth, estimate, _, cameras = wrist_run(74, 200)
    shaken = poses.moved(cameras, np.random.default_rng(0).normal(0, 0.003, (200, 6)))
    folder = write_folder(tmp_path / "run", stamps, truth, estimate, cameras=shaken)
    found = ep.predict(wrist_model, folder, stream="fixed")
    expected = coverage(poses.compose(cameras, truth), found)
    evaluation = ep.evaluate(wrist_model, folder)
    assert evaluation.figures["fixed_coverage"] == pytest.approx(expected, abs=0.05)
    assert "if the camera's pose has no slow error" in evaluation.summary()
