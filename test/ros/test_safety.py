"""The flag across a stalled process, a crash and a restart."""

import json
import os
import signal
import subprocess
import time

import pytest
from support import noisy_run

pytestmark = pytest.mark.ros
STAMPS, _, ESTIMATE = noisy_run(70, 100, bursts=False)


def feed(live, probe, publisher, rows, stamps=STAMPS):
    for row in rows:
        probe.send(publisher, live.pose_message(stamps[row], ESTIMATE[row]))


def verdict(probe):
    from std_srvs.srv import Trigger

    return json.loads(probe.call(Trigger, "verdict").message)["reason"]


def test_a_backlog_does_not_pass_as_fresh(live, pose_model_path):
    def stall(rows):
        """Return how many of the rows were served. The transport may drop them itself."""
        probe.heartbeats(5)
        flags, served = len(probe.got["takeover"]), len(probe.got["pose"])
        probe.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(probe.process.pid, os.WUNTRACED)
            for row in rows:
                publisher.publish(live.pose_message(STAMPS[row], ESTIMATE[row]))
            time.sleep(0.4)
        finally:
            probe.process.send_signal(signal.SIGCONT)
        probe.heartbeats(15)
        assert verdict(probe).startswith("stale")
        assert all(message.data for message in probe.got["takeover"][flags:])
        return len(probe.got["pose"]) - served

    with live.live_node(pose_model_path, input_timeout=0.25) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        feed(live, probe, publisher, range(20))
        assert any(stall(range(start, start + 6)) == 6 for start in range(20, 80, 6))
        probe.reasons.clear()
        feed(live, probe, publisher, range(80, 100))
        probe.wait(lambda: "" in probe.reasons)


def test_a_pose_from_before_a_reset_does_not_start_the_new_track(live, pose_model_path):
    from std_srvs.srv import Trigger

    with live.live_node(pose_model_path, input_timeout=30) as probe:
        publisher, before = probe.publisher(live.PoseStamped, "input/pose"), time.time_ns()
        probe.call(Trigger, "reset")
        for row in range(10):
            publisher.publish(live.pose_message(before + (row - 10) * 10**7, ESTIMATE[row]))
        probe.send(publisher, live.pose_message(time.time_ns(), ESTIMATE[10]))
        assert len(probe.got["pose"]) == 1 and verdict(probe).startswith(("starting", "noisy"))


def test_input_that_is_stamped_two_seconds_ago_is_stale(live, pose_model_path):
    with live.live_node(pose_model_path) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        for row in range(10):
            probe.send(publisher, live.pose_message(time.time_ns() - 2 * 10**9, ESTIMATE[row]))
        probe.heartbeats(2)
        assert all(message.data for message in probe.got["takeover"])


@pytest.mark.parametrize(("offset", "fresh_after"), [(0, 0), (-5, 0), (3, 20), (4000, 0)])
def test_a_publishers_clock_may_differ_from_ours(monkeypatch, offset, fresh_after):
    from evidential_pose.ros.backlog import Backlog

    backlog, waits = Backlog(), []
    for slot, delay in enumerate([0] * 30 + [2]):
        now = 10**13 + slot * 250_000_000
        monkeypatch.setattr(time, "time_ns", lambda now=now: now)
        monkeypatch.setattr(time, "monotonic_ns", lambda now=now: now)
        info = {"source_timestamp": now - (offset + delay) * 10**9, "received_timestamp": now}
        waits.append((now - backlog.sent_ns(info)) / 1e9)
    assert waits[fresh_after:] == [0] * (30 - fresh_after) + [2]


@pytest.mark.parametrize(
    ("at_start", "lost", "number", "holds"),
    [
        (True, True, signal.SIGKILL, True),
        (False, True, signal.SIGTERM, True),
        (True, False, signal.SIGKILL, True),
        (True, False, signal.SIGINT, False),
    ],
)
def test_a_latch_outlasts_the_node_and_a_signal_raises_the_flag(
    live, pose_model_path, at_start, lost, number, holds
):
    from std_srvs.srv import Trigger

    def node():
        return live.live_node(pose_model_path, namespace="/same", latch=at_start, input_timeout=60)

    with node() as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        feed(live, probe, publisher, range(20))
        probe.wait(lambda: not probe.takeover)
        if lost:
            publisher.publish(live.pose_message(STAMPS[20], [0] * 7))
            probe.wait_for_reason("lost")
        assert probe.set_parameters({"latch": True}).successful
        probe.process.send_signal(number)
        probe.process.wait(20)
    with node() as probe:
        feed(live, probe, probe.publisher(live.PoseStamped, "input/pose"), range(30, 50))
        assert verdict(probe).startswith("latched: acknowledge") == holds
        assert ("lost" in verdict(probe)) == lost
        assert all(message.data for message in probe.got["takeover"]) == holds
        assert probe.call(Trigger, "acknowledge").success
        probe.wait(lambda: not probe.takeover)
        probe.process.send_signal(signal.SIGINT if lost else signal.SIGTERM)
        probe.wait(lambda: probe.takeover)
        assert probe.process.wait(10) == 0


def test_a_latch_that_cannot_be_kept_is_refused(live, pose_model_path, monkeypatch, tmp_path):
    (tmp_path / "evidential_pose").write_text("in the way")
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    command = [*live.NODE, "--ros-args", "-p", f"model:={pose_model_path}", "-p", "latch:=true"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "ROS_HOME" in done.stderr.splitlines()[-1]) == (1, True)
