"""Reduce an embedding to a few numbers. A head on all of its thousands would memorise the runs."""

import torch
from torch import Tensor, nn

from evidential_pose.learning.crossfit.members import ridge_path

COMPONENTS, SCENE = 512, 16
"""The principal components that are regressed on, and those that the evidence watches."""
RARE = 0.1
"""Of the mean spread. It keeps a unit that hardly ever fires from being scaled up to the rest."""
RIDGES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.01, 1e-3)
"""In units of a row's mean square length."""


def cross_fitted(x: Tensor, targets: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """Return a ridge regression's weights, and its predictions for rows that it has not seen.

    Both sides are centred. Each target's ridge is the one that validates.
    """
    x, targets = x.double(), targets.double()
    ridges = x.new_tensor(RIDGES) * (x.var(0).sum() + 1e-12) / len(x)
    held = x.new_zeros(len(RIDGES), *targets.shape)
    for fold in [*folds.unique().tolist(), -1]:
        rows = folds != fold
        weights = ridge_path(x[rows] / rows.sum(), x[rows], targets[rows], ridges)
        held[:, ~rows] = x[~rows] @ weights
    best, each = (held - targets).square().sum(1).argmin(0), torch.arange(targets.shape[1])
    return weights[best, :, each].T.float(), held[best, :, each].T.float()


class Readout(nn.Module):
    """Gives the `look`, which is regressed on a target, and the `scene`, which is not.

    The scene is the leading components, then the embedding's log size and that of what they leave.
    """

    centre: Tensor
    gain: Tensor
    weights: Tensor

    def __init__(self, embeddings: Tensor, targets: Tensor, folds: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", embeddings.mean(0))
        spread = embeddings.std(0)
        self.register_buffer("gain", 1 / (spread + RARE * spread.mean() + 1e-12))
        centred = (embeddings - self.centre) * self.gain
        axes = torch.svd_lowrank(centred, min(COMPONENTS, *centred.shape))[2]
        weights, self.held_out = cross_fitted(centred @ axes, targets, folds)
        self.register_buffer("weights", torch.cat([axes @ weights, axes[:, :SCENE]], 1))
        self._sizes = [weights.shape[1], min(SCENE, axes.shape[1])]

    def forward(self, mean: Tensor, variance: Tensor) -> dict[str, Tensor]:
        centred, variance = (mean - self.centre) * self.gain, variance * self.gain.square()
        look, scene = (centred @ self.weights).split(self._sizes, 1)
        variances = (variance @ self.weights.square()).split(self._sizes, 1)
        whole, power, kept = (v.square().sum(1, keepdim=True) for v in (centred, mean, scene))
        sizes = (torch.cat([power, (whole - kept).relu() + 1e-3 * whole], 1)).clamp(min=1e-12).log()
        return {
            "look": look,
            "look_variance": variances[0],
            "scene": torch.cat([scene, sizes], 1),
            "scene_variance": torch.cat([variances[1], 0 * sizes], 1),
        }
