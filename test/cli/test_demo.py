import subprocess
import sys

import pytest


@pytest.mark.ros
def test_the_demo_runs_the_main_job(tmp_path):
    command = [sys.executable, "-m", "evidential_pose", "demo", "--output", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for words in (
        "simulated",
        "over DDS",
        "unfamiliar: ",
        "lost: ",
        "jump: ",
        "autonomous",
    ):
        assert words in done.stdout
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".mcap", ".model", ".html"}
