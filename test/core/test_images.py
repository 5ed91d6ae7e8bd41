import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import coverage, image_run, write_folder, write_images

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.model.images import ImageFormat
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.recordings.playback import play
from evidential_pose.recordings.text.folder import TextFolder

HEADER = SimpleNamespace(stamp=SimpleNamespace(sec=1, nanosec=2), frame_id="camera")
RGB = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
MILLIMETRES = np.array([[0, 500, 1000], [40_000, 3, 4]], np.uint16)


def raw(pixels, encoding, padding=5, **changes):
    rows = [row.tobytes() + b"\xff" * padding for row in pixels]
    fields = {
        "height": len(rows),
        "width": pixels.shape[1],
        "step": len(rows[0]),
        "data": b"".join(rows),
    }
    message = SimpleNamespace(
        header=HEADER,
        encoding=encoding,
        is_bigendian=pixels.dtype.byteorder == ">",
        **fields | changes,
    )
    return DECODERS["image"]["sensor_msgs/msg/Image"](message)


@pytest.mark.parametrize(
    ("encoding", "sent", "expected"),
    [
        ("mono8", RGB[..., 0], RGB[..., 0]),
        ("8UC1", RGB[..., 0], RGB[..., 0]),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("bgra8", RGB[..., [2, 1, 0, 0]], RGB),
        ("16UC1", MILLIMETRES, MILLIMETRES / 1000),
        ("16UC1", MILLIMETRES.astype(">u2"), MILLIMETRES / 1000),
        ("32FC1", np.float32([[np.nan, 0.5], [np.inf, 2]]), [[0, 0.5], [0, 2]]),
    ],
)
def test_raw_images_are_read_past_their_row_padding(encoding, sent, expected):
    image = raw(sent, encoding).values
    np.testing.assert_allclose(ImageFormat.of(image, 64).shrink(image), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "prefix", "pixels"),
    [
        ("bgr8; png compressed bgr8", b"", RGB),
        ("16UC1; compressedDepth png", bytes(12), MILLIMETRES),
    ],
)
def test_compressed_images_are_read_or_refused(name, prefix, pixels):
    file, decode = io.BytesIO(), DECODERS["image"]["sensor_msgs/msg/CompressedImage"]
    Image.fromarray(pixels).save(file, "png")
    data = prefix + file.getvalue()
    np.testing.assert_array_equal(
        decode(SimpleNamespace(header=HEADER, format=name, data=data)).values, pixels
    )
    assert (
        "cannot decode" in decode(SimpleNamespace(header=HEADER, format=name, data=data[:50])).fault
    )


def test_a_broken_raw_image_is_a_fault():
    assert "'yuv422'" in raw(RGB, "yuv422").fault
    assert "does not fit" in raw(RGB, "rgb8", height=3).fault


def test_images_give_the_pose_and_occlusion_widens_it(image_model):
    stamps, truth, pictures, covered = image_run(1, 1000)
    result = ep.Predictor(image_model, device="cpu").run(ep.Frames(stamps, images=pictures))
    assert np.median(np.abs(poses.error(truth, result.poses)[:, :2])) < 0.01
    assert 0.92 <= coverage(truth, result) <= 0.98
    sizes = np.linalg.slogdet(result.aleatoric)[1] / 12
    assert np.exp(sizes[covered].mean() - sizes[~covered].mean()) > 1.3


def test_a_strange_or_unfit_image_takes_over(image_model):
    predictor, picture = ep.Predictor(image_model, device="cpu"), image_run(1, 1)[2][0]
    cases = {
        "unfamiliar": 255 - picture,
        "mono image": picture[..., 0],
        "48x20": picture[:20],
        "needs an image": None,
    }
    for words, image in cases.items():
        assert words in predictor.update(ep.Frame(0, image=image)).reason


def test_a_folder_and_a_bag_of_images_agree_and_a_missing_file_is_refused(image_model, tmp_path):
    stamps, truth, pictures, _ = image_run(2, 6)
    folder = write_images(write_folder(tmp_path / "run", stamps, truth), stamps, pictures)
    playback = play(TextFolder(folder), {"image": "/camera"}, "camera", "base")
    write_mcap(tmp_path / "run.mcap", *playback)
    from_bag = ep.predict(image_model, tmp_path / "run.mcap", device="cpu")
    np.testing.assert_array_equal(
        ep.predict(image_model, folder, device="cpu").poses, from_bag.poses
    )
    (folder / "my images/3.png").unlink()
    assert "3.png" in ep.predict(image_model, folder, device="cpu").reasons[3]


def test_images_beside_a_pose_count_only_when_named(tmp_path):
    stamps, truth, pictures, covered = image_run(3, 400)
    noise = np.where(covered, 0.02, 0.002)[:, None] * np.random.default_rng(0).standard_normal(
        (400, 6)
    )
    folder = write_images(
        write_folder(tmp_path / "run", stamps, truth, poses.moved(truth, noise)), stamps, pictures
    )
    assert list(read_recording(folder).types) == ["pose"]
    settings = ep.TrainingSettings(effort=0.2, image_size=16)
    model = ep.train(
        folder, settings, sources=ep.Sources(image="images.txt"), device="cpu", progress=False
    )
    stds = np.sqrt(ep.predict(model, folder, device="cpu").covariance[:, 0, 0])
    assert np.median(stds[covered]) > 3 * np.median(stds[~covered])
