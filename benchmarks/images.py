"""The image path on rendered pictures with known poses, a quarter of them partly covered.

python benchmarks/images.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import evidential_pose as ep
from evidential_pose.geometry import poses

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import coverage, image_run, write_folder, write_images


def main() -> None:
    """Train on 4,000 pictures with the default settings, and print figures for 2,000 others."""
    with tempfile.TemporaryDirectory() as folder:
        stamps, truth, pictures, _ = image_run(0, 4000)
        run = write_images(write_folder(Path(folder, "run"), stamps, truth), stamps, pictures)
        start = time.perf_counter()
        predictor = ep.Predictor(ep.train(run, progress=False))
    print(f"trained in {time.perf_counter() - start:.0f} s")
    stamps, truth, pictures, covered = image_run(1, 2000)
    print("| Pictures | Median error | Median std of z | Coverage | Unfamiliar |")
    print("|---|---|---|---|---|")
    groups = {
        "clear": (~covered, pictures),
        "covered": (covered, pictures),
        "half as bright": (~covered, pictures // 2),
    }
    for name, (rows, images) in groups.items():
        result = predictor.run(ep.Frames(stamps[rows], images=images[rows]))
        shift, turn = np.median(
            np.linalg.norm(poses.error(truth[rows], result.poses).reshape(-1, 2, 3), axis=2), 0
        )
        std, unfamiliar = (
            np.median(result.covariance[:, 2, 2]) ** 0.5,
            np.mean([r.startswith("unfamiliar") for r in result.reasons]),
        )
        print(
            f"| {name} | {1e3 * shift:.1f} mm, {np.degrees(turn):.1f} deg | "
            f"{1e3 * std:.1f} mm | {coverage(truth[rows], result):.3f} | {unfamiliar:.3f} |"
        )


if __name__ == "__main__":
    main()
