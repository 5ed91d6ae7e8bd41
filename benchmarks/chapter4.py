"""Every experiment of the thesis's chapter 4: its method, an ensemble of 5, and our default.

    python benchmarks/chapter4.py [--only PART_OF_A_NAME...] [--output DIR]

Each has 2,000 training samples and 3 seeds. It prints means over the seeds, and plots the first.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from baselines import fit_ensembles, pooled
from chapter4_problems import PROBLEMS, Problem
from matplotlib.figure import Figure
from scipy.stats import chi2, mannwhitneyu

import evidential_pose as ep
from evidential_pose.learning import manifolds

SEEDS, SAMPLES = 3, 2000


def fit_all(problem: Problem, pairs: list, device: str) -> dict[str, list]:
    """Return for each method and seed (inputs -> mean, aleatoric, epistemic; 95% gate)."""

    def wrapped(regressor):
        def predict(t):
            found = regressor.predict(t)
            return found.mean, found.aleatoric, found.epistemic

        return predict, regressor.gate

    def from_members(members):
        def predict(t):
            with torch.no_grad():
                return pooled(space, [net(torch.tensor(t[:, None]).float()) for net in members])

        return predict, chi2.ppf(0.95, space.dim)

    space = manifolds.named(problem.manifold, pairs[0][1].shape[1])
    thesis = ep.TrainingSettings(method="thesis", thesis=problem.thesis | {"batch": 512})
    torch.manual_seed(0)
    return {
        "thesis": list(map(wrapped, ep.fit_many(pairs, problem.manifold, thesis, device=device))),
        "ensemble": list(map(from_members, fit_ensembles(space, pairs, 1500, device))),
        "default": list(map(wrapped, ep.fit_many(pairs, problem.manifold, device=device))),
    }


def scores(problem: Problem, predict, gate: float, rng: np.random.Generator) -> list[float]:
    """Return the median error of sigma, the AUROC for unseen inputs, and the coverage."""
    seen, unseen = problem.inputs(rng, 4000), problem.inputs(rng, 1000, seen=False)
    (mean, aleatoric, epistemic), sigma = predict(seen), problem.sigma(seen)
    space = manifolds.named(problem.manifold, mean.shape[1])
    errors = space.minus(torch.tensor(problem.targets(rng, seen)), torch.tensor(mean)).numpy()
    distances = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(aleatoric + epistemic), errors)
    outside, inside = (
        (m.diagonal(0, 1, 2) / (sigma**2).mean(0)).sum(1) for m in (predict(unseen)[2], epistemic)
    )
    return [
        np.median(np.abs(np.sqrt(aleatoric.diagonal(0, 1, 2)) / sigma - 1)),
        mannwhitneyu(outside, inside).statistic / len(seen) / len(unseen),
        (distances <= gate).mean(),
    ]


def plot(problem: Problem, methods: dict[str, list], path: Path) -> None:
    """Draw both standard deviations of the first error axis beside the true noise."""
    t = np.linspace(
        np.min(problem.seen + problem.unseen), np.max(problem.seen + problem.unseen), 300
    )
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, (name, fits) in zip(figure.subplots(1, 3, sharey=True), methods.items(), strict=True):
        axes.semilogy(t, problem.sigma(t)[:, 0], "k--", label="true noise")
        for label, matrices in zip(("aleatoric", "epistemic"), fits[0][0](t)[1:], strict=True):
            axes.plot(t, np.sqrt(matrices[:, 0, 0]), label=label)
        for interval in problem.unseen:
            axes.axvspan(*interval, color="0.9")
        axes.set(title=f"{problem.name}: {name}", xlabel="t (grey: never seen)")
    axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    """Print one row for each problem."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--output", type=Path, default=Path("benchmark_output"))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    args.output.mkdir(exist_ok=True)
    print("Each cell is thesis / ensemble / default. The last is the default's range over seeds.")
    print("| Problem | Error of sigma | AUROC | Coverage | Worst seed |\n|---|---|---|---|---|")
    for number, problem in enumerate(PROBLEMS):
        if not any(part in problem.name for part in args.only):
            continue
        rngs = [np.random.default_rng([number, seed]) for seed in range(SEEDS)]
        inputs = [problem.inputs(rng, SAMPLES) for rng in rngs]
        pairs = [(t[:, None], problem.targets(rng, t)) for t, rng in zip(inputs, rngs, strict=True)]
        methods = fit_all(problem, pairs, args.device)
        table = np.array(
            [
                [
                    scores(problem, *fit, np.random.default_rng([number, SEEDS + k]))
                    for k, fit in enumerate(fits)
                ]
                for fits in methods.values()
            ]
        )
        forms = ("{:.1%}", "{:.3f}", "{:.3f}")
        cells = [
            " / ".join(map(form.format, row))
            for form, row in zip(forms, table.mean(1).T, strict=True)
        ]
        low, high = table[-1].min(0), table[-1].max(0)
        worst = f"{high[0]:.1%}, {low[1]:.3f}, {low[2]:.3f} to {high[2]:.3f}"
        print(f"| {problem.name} | {' | '.join(cells)} | {worst} |", flush=True)
        plot(problem, methods, args.output / f"chapter4_{number:02}.png")


if __name__ == "__main__":
    main()
