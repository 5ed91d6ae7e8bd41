import csv
import json

import bags
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support import noisy_run, run_cli, write_folder

import evidential_pose as ep


@pytest.fixture
def folder(tmp_path):
    stamps, truth, estimate = noisy_run(30, 200)
    estimate[50] = 0
    return write_folder(tmp_path / "run", stamps, truth, estimate)


def test_train_writes_a_model_that_knows_its_frame_and_its_alignment(capsys, tmp_path):
    stamps, truth, estimate = noisy_run(30, 200, bursts=False)

    def bag(child):
        sent = [("/odom", t, bags.odometry(t, e)) for t, e in zip(stamps, estimate, strict=True)]
        for _, _, message in sent:
            message.child_frame_id = child
        return bags.write_bag(tmp_path / child, sent + bags.pose_topics(stamps, truth=truth))

    (tmp_path / "quick.yaml").write_text("effort: 0.05")
    words = ["--output", tmp_path / "m", "--config", tmp_path / "quick.yaml", "--seed", 4]
    code, out, err = run_cli(capsys, "train", trained := bag("base"), *words, "--align", "drift")
    assert (code, "200 frames" in out, "training" in err) == (0, True, True)
    model = ep.load_model(tmp_path / "m")
    result = ep.predict(model, trained, ep.TakeoverSettings(tolerance={"half_widths": [9] * 6}))
    assert result.takeover.all() and "--align drift" in result.reasons[-1]
    assert set(ep.predict(model, bag("sensor")).reasons) == {
        "invalid: child_frame_id is 'sensor', trained on 'base'"
    }


def test_predict_writes_one_exact_row_per_input(
    capsys, pose_model_path, pose_model, folder, tmp_path
):
    (folder / "reference.tum").unlink()
    tolerance = [0.02, 0.02, "inf", 0.1, 0.1, 0.1]
    options = ["--tolerance", *tolerance, "--grasp", -0.1, 0, 0, 0, 0, 0, 1, "--max-risk", 0.1]
    assert (
        run_cli(
            capsys, "predict", pose_model_path, folder, "--output", tmp_path / "o.csv", *options
        )[0]
        == 0
    )
    settings = ep.Tolerance(
        half_widths=tolerance, grasp_pose=[-0.1, 0, 0, 0, 0, 0, 1], max_risk=0.1
    )
    expected = ep.predict(pose_model, folder, ep.TakeoverSettings(tolerance=settings))
    header, *rows = csv.reader((tmp_path / "o.csv").read_text().splitlines())
    assert header[:12] == [
        "t",
        "x",
        "y",
        "z",
        "qx",
        "qy",
        "qz",
        "qw",
        "risk",
        "takeover",
        "reason",
        "cov_0",
    ]
    assert (header[47], header[83], len(header)) == ("aleatoric_0", "epistemic_0", 119)
    assert [row[10] for row in rows] == expected.reasons
    assert rows[50][:10] == ["102.500000000", *[""] * 7, "1.0", "1"]
    table = np.array([[float(cell or "nan") for cell in row[1:10] + row[11:]] for row in rows])
    matrices = [
        m.reshape(-1, 36) for m in (expected.covariance, expected.aleatoric, expected.epistemic)
    ]
    np.testing.assert_array_equal(
        table, np.column_stack([expected.poses, expected.risk, expected.takeover, *matrices])
    )


def test_predict_writes_the_nodes_topics_as_a_bag(
    capsys, pose_model_path, pose_model, folder, tmp_path
):
    assert (
        run_cli(capsys, "predict", pose_model_path, folder, "--output", tmp_path / "o.mcap")[0] == 0
    )
    with AnyReader([tmp_path / "o.mcap"]) as reader:
        counts = {name.rpartition("/")[2]: info.msgcount for name, info in reader.topics.items()}
        *_, (connection, _, data) = reader.messages(
            reader.topics["/evidential_pose/pose"].connections
        )
        last = reader.deserialize(data, connection.msgtype)
    assert 0 < counts.pop("action") < counts.pop("markers") < 200
    assert 150 < counts.pop("pose_fusion") < 200
    assert counts == {
        "takeover": 200,
        "risk": 200,
        "pose": 199,
        "pose_aleatoric": 199,
        "pose_epistemic": 199,
    }
    np.testing.assert_array_equal(
        last.pose.covariance, ep.predict(pose_model, folder).covariance[-1].ravel()
    )


def test_evaluate_writes_figures_and_warns_of_training_data(
    capsys, pose_model_path, folder, tmp_path
):
    seen = write_folder(tmp_path / "<b>seen", *noisy_run(0))
    outputs = ["--json", tmp_path / "e.json", "--report", tmp_path / "e.html"]
    code, out, _ = run_cli(capsys, "evaluate", pose_model_path, folder, seen, *outputs)
    figures = json.loads((tmp_path / "e.json").read_text())
    assert (code, figures["frames"], figures["scored"]) == (0, 1000, 999)
    assert "seen: it was trained on" in out
    assert "<b>seen" not in (tmp_path / "e.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {model} nowhere --output {out}", "nowhere does not exist"),
        ("predict nothing {run} --output {out}", "cannot read the model nothing"),
        ("predict {out} {run} --output {run}/new.csv", "damaged"),
        ("predict {model} {model} --output {out}", "as a bag"),
        ("predict {model} {run} --output {out} --max-risk 2", "max_risk"),
        ("predict {model} {run} --output {out} --pose other.tum", "estimate.tum"),
        ("predict {model} {run} --output {out}/x.csv", "does not exist"),
        ("predict {model} {run} --output {run}/x.txt", ".csv or .mcap"),
        ("predict {model} {run} --output {run}/features.csv", "also an input"),
        ("train {run} --output {run}/estimate.tum", "also an input"),
        ("train {run} --output {out} --reference none", "--reference"),
        ("train {run} --output {out} --config nothing.yaml", "nothing.yaml"),
        ("train {run} --output {out} --device abacus", "auto, cpu or cuda"),
        ("evaluate {model} {run} --json {model}", "also an input"),
        ("replay {run} --rate 0", "--rate"),
    ],
)
def test_bad_input_gives_one_line_and_loses_nothing(
    capsys, pose_model_path, folder, tmp_path, command, message
):
    (tmp_path / "out.csv").write_text("precious")
    (folder / "features.csv").write_text("t,a\n100.0,1\n")
    files = [pose_model_path, *(path for path in tmp_path.rglob("*") if path.is_file())]
    before = [path.read_bytes() for path in files]
    words = command.format(model=pose_model_path, run=folder, out=tmp_path / "out.csv").split()
    code, _, err = run_cli(capsys, *words)
    assert (code, err.count("\n")) == (1, 1)
    assert message in err
    assert [path.read_bytes() for path in files] == before
