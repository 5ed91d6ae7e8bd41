import shutil

import numpy as np
import pytest
import torch
from bags import camera_info, image, pose_topics, write_bag
from scenes import FOCAL, HEIGHT, MATRIX, WIDTH, scene, write_scene
from support import QUICK, assert_same_matrices, coverage, keypoint_run, run_cli, write_folder
from torch import nn

import evidential_pose as ep
from evidential_pose.core.engines import Fastest
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.geometry import poses
from evidential_pose.learning.vision.encoder import resampling
from evidential_pose.model.images import intrinsics_of
from evidential_pose.propagation import Propagation
from evidential_pose.recordings.text.intrinsics import read_lens

SMALL = QUICK.updated({"image_size": 32, "effort": 0.05})


def stds(estimates):
    return np.sqrt(estimates.covariance[:, 0, 0])


def test_a_crop_shows_where_the_object_is_hidden(crop_model, tmp_path):
    stamps, truth, estimate, pictures, hidden = scene(9)
    predictor, frames = ep.Predictor(crop_model), ep.Frames(stamps, estimate, images=pictures)
    # Each frame alone, as a long track hardly minds one bad pose.
    alone = np.array([stds(predictor.run(frames.select([row])))[0] for row in range(len(stamps))])
    assert np.median(alone[hidden]) > 1.5 * np.median(alone[~hidden])
    assert coverage(truth, ep.predict(crop_model, write_scene(tmp_path / "run", 9))) > 0.88
    assert "behind resnet" in crop_model.manifest.summary.choice


def test_the_crop_follows_the_frames_own_intrinsics(crop_model):
    stamps, _, estimate, pictures, _ = scene(9, 12)
    expected = ep.Predictor(crop_model).run(ep.Frames(stamps, estimate, images=pictures))
    shifted = np.roll(pictures, 20, 2)
    lens = intrinsics_of([FOCAL, 0, WIDTH / 2 + 20, *MATRIX[3:]], WIDTH, HEIGHT)
    frames = ep.Frames(stamps, estimate, images=shifted, intrinsics=np.tile(lens, (12, 1)))
    assert_same_matrices(ep.Predictor(crop_model).run(frames).covariance, expected.covariance)
    in_pixels = ep.Frame(0, estimate[0], image=pictures[0], intrinsics=(300, 300, 120, 80))
    assert "4 shares" in ep.Predictor(crop_model).update(in_pixels).reason


def test_a_black_picture_or_a_pose_behind_the_camera_takes_over(crop_model):
    stamps, _, estimate, pictures, _ = scene(9, 12)
    for given, images, kind in (
        (estimate, 0 * pictures, "unfamiliar"),
        (estimate * [1, 1, -1, 1, 1, 1, 1], pictures, "invalid"),
    ):
        found = ep.Predictor(crop_model).run(ep.Frames(stamps, given, images=images))
        assert all(reason.startswith(kind) for reason in found.reasons[3:])


def test_resampling_equals_torchs_antialiased_resize():
    image = torch.rand(1, 1, 3, 90)
    weights = resampling(torch.tensor([[0.5]]), torch.tensor([[1.0]]), 90, 20)
    expected = nn.functional.interpolate(image, (3, 20), mode="bilinear", antialias=True)
    torch.testing.assert_close(image @ weights.mT, expected, atol=1e-5, rtol=0)


def test_a_bag_with_camera_info_gives_the_folders_result(crop_model, tmp_path):
    stamps, _, estimate, pictures, _ = scene(8, 20)
    messages = pose_topics(stamps, pose=estimate) + [
        ("/wrist/image", stamp, image(stamp, picture))
        for stamp, picture in zip(stamps, pictures, strict=True)
    ]
    for name, matrix in (("wrist", MATRIX), ("the_other", np.multiply(MATRIX, 2))):
        messages.append((f"/{name}/camera_info", 0, camera_info(WIDTH, HEIGHT, matrix)))
    bag = write_bag(tmp_path / "bag", messages)
    expected = ep.predict(crop_model, write_scene(tmp_path / "run", 8, 20))
    np.testing.assert_array_equal(ep.predict(crop_model, bag).covariance, expected.covariance)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_half_precision_is_kept_only_where_it_agrees(crop_model, device, monkeypatch):
    stamps, _, estimate, pictures, _ = scene(9, 11)
    frames, predictor = ep.Frames(stamps, estimate, images=pictures), ep.Predictor(crop_model)
    expected = predictor.run(frames).covariance
    for agreement, tolerance in ((0.05, 0.05), (1e-7, 2e-3)):
        monkeypatch.setattr("evidential_pose.core.engines.torch_engine.AGREEMENT", agreement)
        predictor.engine = TorchEngine(crop_model.graph, device, try_half=True)
        assert_same_matrices(predictor.run(frames).covariance, expected, tolerance)
        assert predictor.engine.graph.is_half == (agreement == 0.05)


def test_auto_keeps_to_the_faster_engine():
    def engine(device, work):
        def call(inputs):
            return {device: sum(range(work))}

        call.device = device
        return call

    for cpu, cuda, expected in ((10**6, 1, "cuda"), (1, 10**6, "cpu")):
        fastest = Fastest([engine("cpu", cpu), engine("cuda", cuda)])
        assert list(fastest({})) == [fastest.device] == [expected]


def test_an_image_that_tells_nothing_is_left_out(tmp_path):
    runs = [write_scene(tmp_path / str(k), k, 80, telling=False) for k in range(4)]
    module = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU())
    model = ep.train(runs, SMALL, backbone=module, progress=False)
    assert list(model.manifest.inputs.types) == ["pose"]
    assert "the image added nothing" in model.manifest.summary.choice


def test_a_users_module_is_wrapped_with_its_noise_and_left_as_it_was(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(9, 48), nn.Dropout(0.05), nn.SiLU(), nn.Linear(48, 24))
    before = [weights.clone() for weights in module.parameters()]
    runs = [write_folder(tmp_path / str(k), *keypoint_run(k, 300)) for k in range(4)]
    settings = QUICK.updated({"tune_backbone": True, "effort": 0.2})
    ep.train(runs, settings, backbone=module, progress=False).save(tmp_path / "own.model")
    assert module.training
    assert all(map(torch.equal, before, module.parameters()))
    model, (stamps, truth, _, features) = ep.load_model(tmp_path / "own.model"), keypoint_run(9)
    assert model.manifest.summary.frames == 900
    found = ep.Predictor(model).run(ep.Frames(stamps, features=features))
    assert np.median(np.abs(poses.error(truth, found.poses)[:, :3])) < 0.01
    assert 0.91 <= coverage(truth, found) <= 0.995


def test_bad_backbones_are_named(crop_runs, tmp_path, capsys):
    with pytest.raises(ep.EvidentialPoseError, match=r"fails on an input of shape \(16, 3, 32, 32"):
        ep.train(crop_runs[:1], SMALL, backbone=nn.Linear(5, 5), progress=False)
    output = ("--output", tmp_path / "x.model", "--backbone", tmp_path)
    assert "cannot load the backbone" in run_cli(capsys, "train", crop_runs[0], *output)[2]
    turned = shutil.copytree(crop_runs[0], tmp_path / "turned")
    for name in ("estimate.tum", "reference.tum"):
        np.savetxt(turned / name, np.loadtxt(turned / name)[:, [0, 3, 1, 2, 4, 5, 6, 7]])
    assert "optical frame" in run_cli(capsys, "train", turned, *output)[2]


def test_camera_info_is_read_as_saved_or_as_echoed(tmp_path):
    path = tmp_path / "camera_info.yaml"
    path.write_text(f"height: {HEIGHT}\nwidth: {WIDTH}\nk: {MATRIX}\n---\n", "utf-8-sig")
    assert read_lens(path).intrinsics[:2] == (FOCAL / WIDTH, FOCAL / HEIGHT)
    for text in ("", "k: [1, 2]", f"height: 1\nwidth: 1\nk: {[0] * 9}", "- 1"):
        path.write_text(text)
        with pytest.raises(ep.EvidentialPoseError, match="camera_matrix"):
            read_lens(path)


def test_the_head_trains_in_a_users_own_loop():
    torch.manual_seed(0)
    runs = [keypoint_run(seed, 1000) for seed in range(3)]
    (x, y), (held_x, held_y), (new_x, new_y) = (
        (5 * torch.tensor(run[3] - runs[0][3].mean(0)).float(), torch.tensor(run[1]))
        for run in runs
    )
    network, head = (
        nn.Sequential(nn.Linear(9, 64), nn.GELU(), nn.Dropout(0.01)),
        ep.EvidentialHead(64, y),
    )
    optimiser = torch.optim.Adam([*network.parameters(), *head.parameters()], 5e-3)
    for rows in torch.randint(1000, (500, 128)):
        optimiser.zero_grad()
        head.loss(network(x[rows]), y[rows]).backward()
        optimiser.step()
    with torch.no_grad():
        one_pass = Propagation(network)
        assert head(*one_pass(new_x)).unfamiliar.all()
        held, variance = one_pass(held_x)
        head.calibrate(network(x), held, held_y, variance)
        copy = ep.EvidentialHead(64)
        copy.load_state_dict(head.state_dict())
        found, far = copy(*one_pass(new_x)), copy(*one_pass(new_x + 10))
    errors = poses.error(new_y.numpy(), found.pose.numpy())
    assert np.median(np.abs(errors[:, :3])) < 0.01
    distances = (errors * np.linalg.solve(found.covariance, errors[..., None])[..., 0]).sum(1)
    assert 0.92 < (distances < 12.592).mean() < 0.98
    assert found.unfamiliar.float().mean() < 0.02
    assert far.unfamiliar.all()
