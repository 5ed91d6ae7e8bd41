import sys
import time

import numpy as np
import pytest
from support import PERIOD_NS, noisy_run

from evidential_pose.messages import cdr

pytestmark = pytest.mark.ros
STAMPS, _, ESTIMATE = noisy_run(95, 3000, bursts=False)
MESSAGES = [
    cdr.header(int(t), "") + cdr.doubles(pose) for t, pose in zip(STAMPS, ESTIMATE, strict=True)
]
FAULTY_ENGINE = """
import sys
from dataclasses import replace
from evidential_pose.core.network import Network
from evidential_pose.ros.main import main
sound, calls = Network.__call__, iter(range(10**6))
def faulty(network, features):
    terms, call = sound(network, features), next(calls)
    if call == 30:
        raise MemoryError("out of luck")
    return replace(terms, noise=terms.noise * {40: float("nan"), 50: -1e6}.get(call, 1))
Network.__call__ = faulty
sys.exit(main())
"""


def assert_sound(probe):
    for name in ("pose", "pose_aleatoric", "pose_epistemic"):
        assert (
            np.linalg.eigvalsh(
                np.reshape([m.pose.covariance for m in probe.got[name]], (-1, 6, 6))
            ).min()
            > 0
        )


def last_stamp(probe):
    stamp = probe.got["pose"][-1].header.stamp
    return stamp.sec * 10**9 + stamp.nanosec


def test_a_flood_is_counted_and_its_newest_input_is_served(live, pose_model_path):
    with live.live_node(pose_model_path) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        probe.send(publisher, MESSAGES[0])
        for message in MESSAGES[1:-1]:
            publisher.publish(message)
        time.sleep(0.2)
        publisher.publish(MESSAGES[-1])
        probe.wait(lambda: last_stamp(probe) == STAMPS[-1])
        probe.wait(
            lambda: (
                int(probe.values.get("served", 0)) + int(probe.values.get("dropped_overflow", 0))
                == 3000
            )
        )
        assert int(probe.values["dropped_overflow"]) > 0
        assert_sound(probe)


def test_bursts_new_parameters_a_returning_publisher_and_a_loop(live, pose_model_path):
    with live.live_node(pose_model_path, use_sim_time=True) as probe:
        for start in (1000, 0):
            publisher = probe.publisher(live.PoseStamped, "input/pose")
            for burst in range(start, start + 120, 40):
                for message in MESSAGES[burst : burst + 40]:
                    publisher.publish(message)
                assert probe.set_parameters(
                    {"tolerance.half_widths": [0.05 + burst / 1e4] * 6}
                ).successful
                probe.wait(
                    lambda burst=burst: (
                        probe.got["pose"] and last_stamp(probe) == STAMPS[burst] + 39 * PERIOD_NS
                    )
                )
            assert "" in probe.reasons
            probe.node.destroy_publisher(publisher)
            probe.reasons.clear()
            probe.wait_for_reason("stale")
            probe.wait(lambda: probe.takeover)
            probe.reasons.clear()
        assert len(probe.got["pose"]) == 240
        assert_sound(probe)


def test_an_engine_that_fails_raises_the_flag_and_publishes_no_pose(live, pose_model_path):
    with live.live_node(
        pose_model_path, program=[sys.executable, "-c", FAULTY_ENGINE], input_timeout=60
    ) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        for call, message in enumerate(MESSAGES[:60], 1):
            if call not in (30, 40, 50):
                probe.send(publisher, message)
                continue
            probe.wait(lambda: not probe.takeover)
            probe.reasons.clear()
            publisher.publish(message)
            probe.wait_for_reason("out of luck" if call == 30 else "no usable covariance")
            probe.wait(lambda: probe.takeover and probe.got["risk"][-1].data == 1)
        assert len(probe.got["pose"]) == 57
        assert_sound(probe)
