"""The node from the light install, and from a script that names the wrong Python."""

import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
from support import ROOT, noisy_run

pytestmark = pytest.mark.ros
NEEDED = re.findall(r"^\w+", (ROOT / "requirements-node.txt").read_text(), re.M)
ENTRY = "import sys; from evidential_pose.entry import {0}; sys.exit({0}())"


def serves(live, model, program):
    stamps, _, estimate = noisy_run(0, 30, bursts=False)
    with live.live_node(model, program=program) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        for stamp, pose in zip(stamps, estimate, strict=True):
            probe.send(publisher, live.pose_message(stamp, pose))
        probe.wait(lambda: not probe.takeover)


def test_the_node_imports_none_of_the_other_libraries(live, pose_model_path):
    names = {re.match(r"\w+", r)[0] for r in metadata.requires("evidential_pose") if ";" not in r}
    others = [{"pillow": "PIL"}.get(name, name.lower()) for name in names - set(NEEDED)]
    assert "torch" in others
    hide = f"import sys; sys.modules.update(dict.fromkeys({others})); "
    serves(live, pose_model_path, [sys.executable, "-c", hide + ENTRY.format("node")])


@pytest.mark.skipif(not os.environ.get("LIGHT_INSTALL"), reason="`make light` runs it")
def test_the_light_install_is_small_and_serves(live, pose_model_path, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-compile", "-r", ROOT / "requirements-node.txt"], check=True)
    subprocess.run([*pip, "--no-compile", "--no-deps", ROOT], check=True)
    size = sum(file.lstat().st_size for file in tmp_path.rglob("*"))
    print(f"The light install takes {size / 1e6:.0f} MB.", file=sys.stderr)
    assert size < 400e6
    clean = ["env"]
    if "ROS_DISTRO" not in os.environ or "_ROS_WHEELS_BOOTSTRAP_COMPLETE" in os.environ:
        wheels = "ros-jazzy-rclpy[fastrtps]", "ros-jazzy-common-interfaces"
        subprocess.run([*pip, *wheels], check=True)
        clean += ["-u", "_ROS_WHEELS_BOOTSTRAP_COMPLETE", "-u", "LD_LIBRARY_PATH"]
    for model in ("untrained", pose_model_path):
        serves(live, model, [*clean, tmp_path / "bin/evidential_pose_node"])


def test_a_script_with_a_bare_python_moves_to_the_environment_or_says_what_is_missing(tmp_path):
    (tmp_path / "script").write_text(ENTRY.format("command"))
    bare = [os.path.realpath(sys.executable), "-S", tmp_path / "script", "--help"]
    variables = {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
    done = subprocess.run(bare, env=variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r".* lacks a library .*typer.*~/pose_env.*\n", done.stderr)
    (tmp_path / "pose_env").symlink_to(sys.prefix)
    assert "inspect" in subprocess.check_output(bare, env=variables, text=True)
