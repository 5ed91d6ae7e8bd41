import re
import shlex

import bags
import numpy as np
import pytest
import yaml
from support import ROOT, run_cli, trajectory

import evidential_pose as ep
from evidential_pose.geometry import poses

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["found"].unfamiliar.tolist() == [False, True]
    assert np.abs(names["in_base"].poses[-1, :3] - [0.5, 0, 0]).max() < 0.06
    assert names["ranking"].order[0] == 0
    assert (tmp_path / "report.html").exists()


def test_the_examples_with_networks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("networks.md", "python")), names)
    assert names["found"].unfamiliar.tolist() == [False, True]
    assert ep.load_model("own.model").manifest.inputs.backbone == "Sequential"


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("evidential-pose")]


def test_the_tutorial_ends_in_a_report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("tutorial.md", "python")[0], {})
    assert [run_cli(capsys, *words)[0] for words in commands_in("tutorial.md")] == [0, 0, 0]
    assert "ros__parameters" in (tmp_path / "report.html").read_text()


def test_the_worked_example_has_the_risks_of_its_table():
    names = {}
    exec(blocks("planners.md", "python")[0], names)
    reported = re.findall(r"mm \| (0\.\d+) \|", (ROOT / "docs/planners.md").read_text())
    np.testing.assert_allclose(names["ranking"].risk, np.float64(reported), atol=0.005)


def test_the_odometry_commands_end_in_a_report(capsys, tmp_path, monkeypatch):
    """On a stand-in for its bag: the same topics, and an estimate that drifts."""
    monkeypatch.chdir(tmp_path)
    truth, noise = (
        trajectory(0, 3600),
        np.random.default_rng(0).normal(0, [1e-3] * 3 + [1e-4] * 3, (3600, 6)),
    )
    topics = {
        "ORB-SLAM": poses.moved(truth, np.cumsum(noise + 2e-4 * np.eye(6)[0], 0)),
        "groundtruth": truth,
    }
    bags.write_ros1_poses(
        tmp_path / "ROS_example.bag", 10**12 + 2 * 10**8 * np.arange(3600), **topics
    )
    assert [run_cli(capsys, *words)[0] for words in commands_in("odometry.md")] == [0, 1, 0, 0]
    assert "twist adds up to" in (tmp_path / "report.html").read_text()


def test_the_docs_name_every_setting_and_their_config_is_valid():
    text = "".join(page.read_text() for page in PAGES)
    for settings in (ep.TakeoverSettings(), ep.TrainingSettings()):
        for name, _, _ in settings.flatten():
            assert f"{name.rpartition('.')[2]}`" in text
    assert (
        len(ep.TrainingSettings(**yaml.safe_load(blocks("planners.md", "yaml")[0])).symmetries) == 2
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]
