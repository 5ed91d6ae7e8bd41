import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from depth_scenes import write_mesh
from support import ROOT, noisy_run

from evidential_pose.simulation.box import TOPICS, simulate

pytestmark = pytest.mark.ros
SOURCES = [
    "evidential_pose",
    "launch",
    "config",
    "resource",
    "package.xml",
    "setup.py",
    "setup.cfg",
    "requirements-node.txt",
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
            "pose_topic:=/dope/pose:can",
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
@pytest.mark.parametrize(("arguments", "device"), [([], "cpu"), (["device:=auto"], "auto")])
def test_ros2_launch_passes_on_every_parameter_and_lets_the_config_stand(
    live, prefix, pose_model_path, tmp_path, arguments, device
):
    from rcl_interfaces.srv import GetParameters, ListParameters
    from rclpy.parameter import Parameter

    (tmp_path / "own.yaml").write_text("/**:\n  ros__parameters: {device: cpu, patience: 2.0}")
    given = {"pose_target": "007", "tolerance.half_widths": "[1, 1, .inf, 2e-1, 1, 1]"}
    given |= {"max_age": "3", "latch": "true", "config": tmp_path / "own.yaml"}
    words = [f"{name}:={value}" for name, value in (given | {"model": pose_model_path}).items()]
    launch = ["ros2", "launch", "evidential_pose", "evidential_pose.launch.py", *words, *arguments]
    expected = {"pose_target": "007", "max_age": 3, "latch": True, "patience": 2, "device": device}
    with live.probe_for(
        lambda namespace: sourced(prefix, *launch, f"namespace:={namespace}"),
        start_new_session=True,
    ) as probe:
        try:
            names = probe.call(ListParameters, "list_parameters").result.names
            values = probe.call(GetParameters, "get_parameters", names=names).values
        finally:
            os.killpg(probe.process.pid, signal.SIGINT)
    found = {
        name: Parameter.from_parameter_msg(SimpleNamespace(name=name, value=value)).value
        for name, value in zip(names, values, strict=True)
    }
    assert {name: found[name] for name in expected} == expected
    assert list(found["tolerance.half_widths"]) == [1, 1, float("inf"), 0.2, 1, 1]


@pytest.mark.launch
@pytest.mark.parametrize(
    ("argument", "text", "message"),
    [
        ("config", None, "cannot read the config"),
        ("config", "tolerance: {max_risk: 0.01}", "sets nothing for /evidential_pose"),
        ("config", "other: {ros__parameters: {latch: true}}", "sets nothing"),
        ("config", "/**: {ros__parameters: {max_risk: 0.01}}", "write tolerance.max_risk"),
        ("objects", "can: {model: m, pose_traget: can}", "can has no pose_traget"),
    ],
)
def test_ros2_launch_fails_on_a_file_that_would_be_ignored(
    prefix, tmp_path, argument, text, message
):
    if text:
        (tmp_path / "file.yaml").write_text(text)
    name = "objects" if argument == "objects" else "evidential_pose"
    words = [f"{name}.launch.py", "model:=m", f"{argument}:={tmp_path}/file.yaml"]
    command = sourced(prefix, "ros2", "launch", "evidential_pose", *words)
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert message in done.stdout + done.stderr


def test_the_shipped_config_names_every_parameter_of_the_node(live, wrist_model_path):
    """The launch file takes its arguments from there."""
    from rcl_interfaces.srv import ListParameters

    with live.live_node(wrist_model_path) as probe:
        names = probe.call(ListParameters, "list_parameters").result.names
    shipped = yaml.safe_load((ROOT / "config/evidential_pose.yaml").read_text())["/**"]
    own = {name.partition(".")[0] for name in names} - {"start_type_description_service"}
    own = {name for name in own - {"qos_overrides"} if not name.endswith("_topic")}
    assert own == {*shipped["ros__parameters"], "model", "use_sim_time"}


@pytest.mark.launch
def test_ros2_launch_replays_a_bag_and_then_stops(live, prefix, pose_model_path, tmp_path):
    """Our own `replay` stands in for `ros2 bag play`, which a machine may lack."""
    simulate(0, 5).save(tmp_path / "run.mcap")
    player = tmp_path / "ros2"
    play = f'exec {sys.executable} -m evidential_pose replay "$3" --clock'
    player.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n{play}\n')
    player.chmod(0o755)

    def command(namespace):
        arguments = [f"model:={pose_model_path}", f"bag:={tmp_path}/run.mcap"]
        arguments += [f"namespace:={namespace}", f"pose_topic:={TOPICS['pose']}"]
        arguments += [f"mesh:={write_mesh(tmp_path / 'box.ply')}", "depth_topic:=/d/image_raw"]
        launch = [shutil.which("ros2"), "launch", "evidential_pose", "replay.launch.py", *arguments]
        return sourced(prefix, "env", f"PATH={tmp_path}:{os.environ['PATH']}", *launch)

    with live.probe_for(command) as probe:
        probe.wait(lambda: probe.process.poll() is not None, 60)
        assert probe.process.returncode == 0
        assert probe.got["pose"]
    assert "/d/camera_info" in (tmp_path / "arguments").read_text().split()
