import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from support import ROOT, noisy_run

from evidential_pose.simulation import TOPICS, simulate

pytestmark = pytest.mark.ros
SOURCES = [
    "evidential_pose",
    "launch",
    "config",
    "resource",
    "package.xml",
    "setup.py",
    "setup.cfg",
    "pyproject.toml",
]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The package as colcon installs it."""
    pytest.importorskip("colcon_ros")
    workspace = tmp_path_factory.mktemp("workspace")
    source = workspace / "src/evidential_pose"
    source.mkdir(parents=True)
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    subprocess.run(
        [sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True, timeout=120
    )
    return workspace / "install/evidential_pose"


def sourced(prefix, *command):
    return [
        "bash",
        "-c",
        'source "$0" && exec "$@"',
        str(prefix.parent / "local_setup.sh"),
        *map(str, command),
    ]


def test_colcon_installs_a_node_that_reads_the_shipped_config(live, prefix, pose_model_path):
    share = prefix / "share/evidential_pose"
    assert (prefix / "share/ament_index/resource_index/packages/evidential_pose").exists()
    assert (share / "launch/evidential_pose.launch.py").exists()
    program = sourced(prefix, prefix / "lib/evidential_pose/evidential_pose_node")
    config = ["--params-file", str(share / "config/evidential_pose.yaml")]
    with live.live_node(pose_model_path, *config, program=program) as probe:
        assert probe.takeover


@pytest.mark.launch
def test_ros2_launch_serves_a_remapped_topic(live, prefix, pose_model_path):
    def command(namespace):
        arguments = [
            f"model:={pose_model_path}",
            f"namespace:={namespace}",
            "pose_topic:=/dope/pose",
        ]
        return sourced(
            prefix, "ros2", "launch", "evidential_pose", "evidential_pose.launch.py", *arguments
        )

    stamps, _, estimate = noisy_run(0, 30)
    with live.probe_for(command, start_new_session=True) as probe:
        try:
            publisher = probe.publisher(live.PoseStamped, "/dope/pose")
            for stamp, pose in zip(stamps, estimate, strict=True):
                probe.send(publisher, live.pose_message(stamp, pose))
            probe.wait(lambda: not probe.takeover)
        finally:
            os.killpg(probe.process.pid, signal.SIGINT)  # As Ctrl-C does.
        assert probe.process.wait(20) == 0


@pytest.mark.launch
def test_ros2_launch_starts_a_node_for_each_object(live, prefix, pose_model_path, tmp_path):
    def command(namespace):
        other = {"model": str(pose_model_path), "pose_topic": "/elsewhere"}
        objects = {"a_other": other, namespace[1:]: {"model": str(pose_model_path)}}
        (tmp_path / "objects.yaml").write_text(yaml.safe_dump(objects))
        return sourced(
            prefix,
            "ros2",
            "launch",
            "evidential_pose",
            "objects.launch.py",
            f"objects:={tmp_path}/objects.yaml",
        )

    with live.probe_for(command, start_new_session=True) as probe:
        try:
            probe.wait(lambda: probe.node.count_subscribers("/elsewhere"))
            assert probe.reasons[0].endswith(f"{probe.namespace}/input/pose")
        finally:
            os.killpg(probe.process.pid, signal.SIGINT)


@pytest.mark.launch
def test_ros2_launch_replays_a_bag_and_then_stops(live, prefix, pose_model_path, tmp_path):
    """Our own `replay` stands in for `ros2 bag play`, which a machine may lack."""
    simulate(0, 5).save(tmp_path / "run.mcap")
    player = tmp_path / "ros2"
    player.write_text(f'#!/bin/sh\nexec {sys.executable} -m evidential_pose replay "$3" --clock\n')
    player.chmod(0o755)

    def command(namespace):
        arguments = [f"model:={pose_model_path}", f"bag:={tmp_path}/run.mcap"]
        arguments += [f"namespace:={namespace}", f"pose_topic:={TOPICS['pose']}"]
        launch = [shutil.which("ros2"), "launch", "evidential_pose", "replay.launch.py", *arguments]
        return sourced(prefix, "env", f"PATH={tmp_path}:{os.environ['PATH']}", *launch)

    with live.probe_for(command) as probe:
        probe.wait(lambda: probe.process.poll() is not None, 60)
        assert probe.process.returncode == 0
        assert probe.got["pose"]
