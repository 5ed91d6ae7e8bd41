"""Our default beside the usual methods on a folder of real recordings, held out in turn.

    python benchmarks/real_data.py FOLDER [--tolerance METRES RADIANS] [--seeds 3] [--ablation]

Each subfolder is a recording. Recording i, in name order, is tested in fold i % 3 by models trained
on the other two folds. Figures are pooled over the folds, then averaged over the seeds.
"""

import argparse
import csv
import logging
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from evidential_pose.learning.step import PoseStep
from evidential_pose.learning.training import calibrate, correction, pipeline
from pose_baselines import METHODS, run_baseline
from scipy.stats import mannwhitneyu

import evidential_pose as ep
from evidential_pose.evaluation.metrics import GATE, trade_off
from evidential_pose.evaluation.scored import ellipsoids
from evidential_pose.geometry import poses
from evidential_pose.learning.dataset import build_dataset
from evidential_pose.model.file import GAUSSIAN
from evidential_pose.recordings import read_recording
from evidential_pose.runtime import predictor
from evidential_pose.runtime.engines.torch_engine import TorchEngine
from evidential_pose.takeover.box import Box, in_body
from evidential_pose.takeover.risk import box_risk

COLUMNS = (
    "Coverage",
    "Worst quarter",
    "Sharpness",
    "Autonomy",
    "Missed",
    "Accepted",
    "Missed when accepted",
)
OTHER_TOLERANCES = (0.6, 2.0)
WITHOUT_VIEWPOINT = {k: v for k, v in correction.INPUT_CHOICES.items() if "viewpoint" not in k}
# Whether the networks must be trained again, and what to replace.
ABLATIONS = {
    "no variance propagation": (False, calibrate, "PROPAGATION_SHARES", (1e-9,)),
    "no evidence term": (False, calibrate, "EVIDENCE_WEIGHTS", (1e-9,)),
    "no offset for each run": (True, pipeline, "with_run_offsets", lambda fitted, *_: [fitted]),
    "one scale for all sizes": (False, calibrate, "CHANCE_GAIN", np.inf),
    "plain 95% quantile": (False, calibrate, "_level", lambda *_: 0.95),
    "no filter": (True, correction, "USEFUL_SHARE", 2.0),
    "no viewpoint": (True, correction, "INPUT_CHOICES", WITHOUT_VIEWPOINT),
    "parent axes only": (True, correction, "AXES", ("parent",)),
}


class Trainer:
    """Trains without the export, and reuses the networks where only the calibration changes."""

    def __init__(self, dataset, seed: int) -> None:
        self._dataset, self._settings, self._fitted = dataset, ep.TrainingSettings(seed=seed), None
        self._fit = pipeline._fit

    def _reused(self, step, *arguments):
        if self._fitted is None:
            self._fitted = (
                self._fit(step, *arguments),
                {k: v.clone() for k, v in step.state_dict().items()},
            )
        (problem, options), state = self._fitted
        step.load_state_dict(state)
        return problem, options

    def train(self, ablation: tuple | None = None) -> ep.Model:
        """Return the default model, or one that lacks a part."""
        with ExitStack() as stack:
            stack.enter_context(patch.object(pipeline, "export_graph", lambda *_: b""))
            if ablation:
                stack.enter_context(patch.object(*ablation[1:]))
            if not ablation or not ablation[0]:
                stack.enter_context(patch.object(pipeline, "_fit", self._reused))
            return pipeline.train_model(self._dataset, self._settings, "cpu", lambda _: None)


def run_ours(model: ep.Model, recordings: list, tolerance: ep.Tolerance) -> dict[str, np.ndarray]:
    """Return the predictor's results for the frames that it answers."""
    with patch.object(
        predictor, "open_engine", lambda m, _: TorchEngine(PoseStep.from_model(m), "cpu")
    ):
        runner = ep.Predictor(model, ep.TakeoverSettings(tolerance=tolerance))
    runs = [runner.run(recording.frames) for recording in recordings]
    names = ("stamps_ns", "poses", "covariance", "risk", "takeover")
    return {
        name: np.concatenate([getattr(run, name)[run.answered] for run in runs]) for name in names
    }


def judged(
    result: dict, test, constant: np.ndarray, tolerance: ep.Tolerance
) -> dict[str, np.ndarray]:
    """Return what the figures need for each frame."""
    errors, given = (poses.error(test.reference, p) for p in (result["poses"], test.rows[:, 2:9]))
    ours, theirs = ellipsoids(errors, result["covariance"]), ellipsoids(given, constant)
    return {
        "ellipsoids": np.c_[(*ours, theirs[0], np.full(len(errors), theirs[1]))],
        "missed": Box(tolerance).misses(poses.in_body(errors, result["poses"])),
        "risk": result["risk"],
        "takeover": result.get("takeover", np.full(len(errors), np.nan)),
    }


def figures(parts: list[dict]) -> list[float]:
    """Return the pooled figures, in the order of COLUMNS."""
    f = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    distances, radii = f["ellipsoids"].T[:2]
    sizes = np.sqrt(np.quantile(f["ellipsoids"][:, ::2], 0.95, 0)) * np.exp(
        f["ellipsoids"][:, 1::2].mean(0)
    )
    inside, accepted = distances <= GATE, f["takeover"] == 0
    shares, rates = trade_off(f["risk"], f["missed"], len(inside))
    flag = [accepted.mean(), f["missed"][accepted].sum() / max(accepted.sum(), 1)]
    return [
        inside.mean(),
        min(inside[rows].mean() for rows in np.array_split(np.argsort(radii, kind="stable"), 4)),
        sizes[1] / sizes[0],
        shares[rates <= 0.05].max(initial=0),
        f["missed"].mean(),
        *(flag if f["takeover"].dtype == bool else [np.nan] * 2),
    ]


def grasp_labels(recordings: list, result: dict) -> np.ndarray:
    """Return rows of risk, minus the estimator's score, and whether each gripper failed."""
    risks, rows = dict(zip(result["stamps_ns"].round(-5).tolist(), result["risk"], strict=True)), []
    for recording in recordings:
        scores = recording.frames.features[:, recording.feature_names.index("score")]
        with (recording.path / "labels.csv").open() as file:
            for label, score in zip(csv.DictReader(file), scores, strict=True):
                risk = risks.get(round(round(float(label["t"]) * 1e9), -5), 1.0)
                rows.append(
                    [
                        risk,
                        -score,
                        *(label[f"grasp_{g}"] == "0" for g in ("parallel", "underactuated")),
                    ]
                )
    return np.array(rows)


def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tolerance", nargs=2, type=float, default=(0.05, 0.26))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ablation", action="store_true", help="for the first seed")
    parser.add_argument("--no-baselines", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    recordings = [read_recording(path) for path in sorted(args.folder.iterdir()) if path.is_dir()]
    tolerance = ep.Tolerance(half_widths=np.repeat(args.tolerance, 3))
    box, plain = Box(tolerance), ep.TrainingSettings(lineup={"align": ["none"]})
    results, labels = defaultdict(lambda: defaultdict(list)), []
    for fold in range(3):
        tested = recordings[fold::3]
        train = build_dataset([r for i, r in enumerate(recordings) if i % 3 != fold], plain)
        test = build_dataset(tested, plain)
        errors = poses.error(train.reference, train.rows[:, 2:9])
        constant = errors.T @ errors / len(errors)
        for seed in range(args.seeds):
            trainer = Trainer(train, seed)
            model = trainer.train()
            rows = {"ours": run_ours(model, tested, tolerance)}
            if (tested[0].path / "labels.csv").exists() and seed == 0:
                labels += [grasp_labels([r], run_ours(model, [r], tolerance)) for r in tested]
            others = {
                "constant covariance": (
                    test.rows[:, 2:9],
                    np.tile(constant, (len(test.rows), 1, 1)),
                    GAUSSIAN,
                )
            }
            for method in () if args.no_baselines else METHODS:
                for helped in (False, True):
                    name = method + ", helped" * helped
                    others[name] = run_baseline(
                        method, helped, train, test.rows, PoseStep.from_model(model), seed
                    )
            for name, (pose, covariance, predictive) in others.items():
                risk = box_risk(
                    box.covariances(in_body(covariance, pose), pose, predictive), predictive
                )
                rows[name] = {"poses": pose, "covariance": covariance, "risk": risk}
            for name, ablation in ABLATIONS.items() if args.ablation and seed == 0 else ():
                rows[f"ours, {name}"] = run_ours(trainer.train(ablation), tested, tolerance)
            for name, result in rows.items():
                results[name][seed].append(judged(result, test, constant, tolerance))
            for scale in OTHER_TOLERANCES:
                other = ep.Tolerance(half_widths=np.multiply(scale, tolerance.half_widths))
                results[f"ours, tolerance x {scale:g}"][seed].append(
                    judged(run_ours(model, tested, other), test, constant, other)
                )

    print(f"| {args.folder.name} | {' | '.join(COLUMNS)} |\n|{'---|' * 8}")
    tables = {name: [figures(parts) for parts in seeds.values()] for name, seeds in results.items()}
    tables |= {f"ours, seed {seed}": [row] for seed, row in enumerate(tables["ours"])}
    for name, table in tables.items():
        cells = [
            f"{value:.{1 if k == 2 else 3}f}".replace("nan", "")
            for k, value in enumerate(np.mean(table, 0))
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    for gripper, column in (("parallel", 2), ("underactuated", 3)) if labels else ():
        table = np.concatenate(labels)
        failed = table[:, column] == 1
        risk, score = (
            mannwhitneyu(table[failed, :2], table[~failed, :2]).statistic
            / failed.sum()
            / (~failed).sum()
        )
        print(
            f"AUROC for failed {gripper} grasps: risk {risk:.3f}, the estimator's score {score:.3f}"
        )


if __name__ == "__main__":
    main()
