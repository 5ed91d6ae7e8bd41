import fcntl
import importlib.util
import os

import pytest
from hypothesis import settings
from scenes import tiny_resnet, write_scene
from support import (
    NOISY,
    PRECISE,
    QUICK,
    ROOT,
    image_run,
    keypoint_run,
    noisy_run,
    white_run,
    wrist_run,
    write_folder,
    write_images,
)

import evidential_pose as ep
from evidential_pose.core.engines import resolve_device
from evidential_pose.ros import ros_is_available
from evidential_pose.ros.isolation import isolate
from evidential_pose.simulation import simulate, simulate_drive

isolate(os.environ)
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and resolve_device("auto") != "cuda":
        pytest.skip("no CUDA device")
    if item.get_closest_marker("ros") and not ros_is_available():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("rclpy is missing")
    if item.get_closest_marker("launch") and not importlib.util.find_spec("launch_ros"):
        pytest.skip("launch_ros is absent")


@pytest.fixture(autouse=True)
def own_ros_home(tmp_path_factory, monkeypatch):
    """A node keeps its latch there."""
    monkeypatch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros")))


def _trained(folder, recordings, settings=QUICK, sources=None, **options):
    """The workers share their models: the first to need one trains it."""
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    path = folder.parents[is_worker] / f"{folder.name.rstrip('0123456789')}.model"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            options |= {"sources": sources, "device": "cpu", "progress": False}
            ep.train(recordings, settings, **options).save(path)
    return path


@pytest.fixture(scope="session")
def pose_model_path(tmp_path_factory):
    """Trained on poses alone, from text files."""
    folder = tmp_path_factory.mktemp("pose")
    return _trained(folder, [write_folder(folder / f"run{k}", *noisy_run(k)) for k in range(6)])


@pytest.fixture(scope="session")
def tracker_model_path(tmp_path_factory):
    """Trained on poses and features, from bags."""
    folder = tmp_path_factory.mktemp("tracker")
    for seed in range(6):
        simulate(seed).save(folder / f"run{seed}.mcap")
    return _trained(folder, sorted(folder.glob("*.mcap")))


@pytest.fixture(scope="session")
def wrist_model_path(tmp_path_factory):
    """Trained on poses and the camera's motion, from text files."""
    folder = tmp_path_factory.mktemp("wrist")
    return _trained(folder, [write_folder(folder / f"run{k}", *wrist_run(k)) for k in range(8)])


@pytest.fixture(scope="session")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drives")
    for seed in range(6):
        simulate_drive(seed).save(folder / f"run{seed}.mcap")
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def drive():
    """One that was not trained on."""
    return simulate_drive(50)


@pytest.fixture(scope="session")
def odometry_model_path(tmp_path_factory, drives):
    settings = QUICK.updated({"relative": True})
    return _trained(tmp_path_factory.mktemp("odom"), drives, settings, ep.Sources(pose="/odom"))


@pytest.fixture(scope="session")
def localiser_model_path(tmp_path_factory, drives):
    """Trained on planar poses with their own covariance."""
    return _trained(tmp_path_factory.mktemp("map"), drives, QUICK, ep.Sources(pose="/localiser"))


@pytest.fixture(scope="session")
def odometry_model(odometry_model_path):
    return ep.load_model(odometry_model_path)


@pytest.fixture(scope="session")
def localiser_model(localiser_model_path):
    return ep.load_model(localiser_model_path)


def _tracker(folder, noise):
    runs = [write_folder(folder / f"run{k}", *white_run(k, 600, noise)) for k in range(6)]
    return ep.load_model(_trained(folder, runs))


@pytest.fixture(scope="session")
def precise_model(tmp_path_factory):
    """Trained on poses with little noise, and never any more."""
    return _tracker(tmp_path_factory.mktemp("precise"), PRECISE)


@pytest.fixture(scope="session")
def noisy_model(tmp_path_factory):
    return _tracker(tmp_path_factory.mktemp("noisy"), NOISY)


@pytest.fixture(scope="session")
def format1_model():
    """What the first release made of `white_run` with little noise."""
    return ep.load_model(ROOT / "test/data/format1/precise.model")


@pytest.fixture(scope="session")
def wrist_model(wrist_model_path):
    return ep.load_model(wrist_model_path)


@pytest.fixture(scope="session")
def keypoint_model_path(tmp_path_factory):
    """Trained on features alone."""
    folder = tmp_path_factory.mktemp("keypoints")
    return _trained(folder, [write_folder(folder / f"run{k}", *keypoint_run(k)) for k in range(4)])


@pytest.fixture(scope="session")
def pose_model(pose_model_path):
    return ep.load_model(pose_model_path)


@pytest.fixture(scope="session")
def tracker_model(tracker_model_path):
    return ep.load_model(tracker_model_path)


@pytest.fixture(scope="session")
def keypoint_model(keypoint_model_path):
    return ep.load_model(keypoint_model_path)


@pytest.fixture(scope="session")
def image_model_path(tmp_path_factory):
    """Trained on rendered images alone."""
    folder = tmp_path_factory.mktemp("images")
    stamps, truth, pictures, _ = image_run(0, 1500)
    run = write_images(write_folder(folder / "run", stamps, truth), stamps, pictures)
    return _trained(folder, [run], QUICK.updated({"image_size": 24}))


@pytest.fixture(scope="session")
def image_model(image_model_path):
    return ep.load_model(image_model_path)


@pytest.fixture(scope="session")
def thesis_model_path(tmp_path_factory):
    """The thesis's method, on poses."""
    folder = tmp_path_factory.mktemp("thesis")
    runs = [write_folder(folder / f"run{k}", *noisy_run(k)) for k in range(4)]
    return _trained(folder, runs, QUICK.updated({"method": "thesis"}))


@pytest.fixture(scope="session")
def thesis_model(thesis_model_path):
    return ep.load_model(thesis_model_path)


@pytest.fixture(scope="session")
def crop_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [write_scene(folder / f"run{k}", k) for k in range(4)]


@pytest.fixture(scope="session")
def crop_model_path(crop_runs):
    """Trained on poses, and crops through a tiny ResNet with random weights."""
    folder = crop_runs[0].parent
    tiny_resnet().save_pretrained(folder / "resnet")
    return _trained(
        folder, crop_runs, QUICK.updated({"image_size": 32}), backbone=folder / "resnet"
    )


@pytest.fixture(scope="session")
def crop_model(crop_model_path):
    return ep.load_model(crop_model_path)
