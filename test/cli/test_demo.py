import subprocess
import sys

import pytest

SMALLER = """
from functools import partial
from evidential_pose import TrainingSettings, api
from evidential_pose.cli import demo, main
demo.SCORED, demo.PARTS = range(100, 102), range(1000, 1050)
api.train = partial(api.train, settings=TrainingSettings(effort=0.2))
main.main()
"""


@pytest.mark.ros
def test_the_demo_runs_the_main_job(tmp_path):
    command = [sys.executable, "-c", SMALLER, "demo", "--output", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "simulated" in done.stdout and "over DDS" in done.stdout
    rows = [line.rsplit(maxsplit=3) for line in done.stdout.splitlines()[-5:-1]]
    failed, per_hour = ([int(row[k]) for row in rows] for k in (1, 3))
    assert max(failed[2:]) <= 3 < failed[0]
    assert min(per_hour[2:]) > per_hour[0]
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {"", ".stl", ".model", ".html"}
