import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, white_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import TrainingError
from evidential_pose.geometry import poses

WITHOUT_TORCH = """
import sys
from evidential_pose.cli.main import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def worn(folder, seed):
    """A run whose estimator has gained a slow error, which no track shows."""
    stamps, truth, estimate = white_run(seed, 600)
    slow = np.sin(np.arange(600)[:, None] / 40 + np.random.default_rng(seed).uniform(0, 7, 6))
    return write_folder(folder / str(seed), stamps, truth, poses.moved(estimate, 0.006 * slow))


def test_calibrate_restores_the_coverage_and_the_flag_without_torch(precise_model, tmp_path):
    precise_model.save(tmp_path / "old")
    runs = [worn(tmp_path, seed) for seed in range(90, 98)]
    command = [sys.executable, "-c", WITHOUT_TORCH, "calibrate", tmp_path / "old", *runs[:5]]
    subprocess.run([*command, "--output", tmp_path / "new"], check=True, timeout=120)
    new = ep.load_model(tmp_path / "new")
    tight = ep.TakeoverSettings(tolerance={"half_widths": [0.006] * 3 + [0.1] * 3})
    before, after = (ep.evaluate(model, runs[5:], tight).figures for model in (precise_model, new))
    assert before["coverage"] < 0.3 < 0.9 < after["coverage"]
    assert before["missed_when_accepted"] > 0.1 > after["missed_when_accepted"]
    assert new.graph == precise_model.graph
    with pytest.raises(TrainingError, match="was trained on"):
        ep.calibrate(new, runs[0])


@pytest.mark.parametrize("name", ["untrained", ROOT / "test/data/format1/pose.model"])
def test_a_model_without_a_calibration_of_its_own_is_refused(tmp_path, name):
    with pytest.raises(TrainingError, match="use `train`"):
        ep.calibrate(ep.load_model(name), worn(tmp_path, 1))
