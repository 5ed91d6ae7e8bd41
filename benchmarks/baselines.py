"""Usual ways to an uncertainty, on any manifold, trained by the product's optimiser."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from evidential_pose.learning.backbone import dropout_mlp
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.manifolds import Manifold

MEMBERS = 5


class GaussianNetwork(nn.Module):
    """Predicts a standardised embedding of the target and a variance for each error axis."""

    def __init__(self, manifold: Manifold, x: Tensor, y: Tensor, dropout: float = 0.0) -> None:
        super().__init__()
        self.manifold = manifold
        outputs = manifold.embedded_size + manifold.dim
        self.layers = nn.Sequential(
            *dropout_mlp(x.shape[1], 128, 3, dropout), nn.Linear(128, outputs)
        )
        embedded = manifold.embed(y)
        spread = manifold.minus(y, manifold.project(embedded.mean(0)).expand_as(y)).std(0)
        values = {
            "x_mean": x.mean(0),
            "x_std": x.std(0) + 1e-9,
            "y_mean": embedded.mean(0),
            "y_std": embedded.std(0),
            "spread": spread,
        }
        for name, value in values.items():
            self.register_buffer(name, value)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output = self.layers((x - self.x_mean) / self.x_std)
        embedded, log_stds = output.split([self.manifold.embedded_size, self.manifold.dim], -1)
        return embedded * self.y_std + self.y_mean, log_stds.clamp(-9, 3).exp() * self.spread

    def loss(self, x: Tensor, target: Tensor) -> Tensor:
        """Return the Gaussian negative log-likelihood of each row."""
        embedded, stds = self(x)
        errors = self.manifold.minus(target, self.manifold.project(embedded))
        return (stds.log() + (errors / stds).square() / 2).sum(-1)


def pooled(manifold: Manifold, outputs: Sequence[tuple[Tensor, Tensor]]) -> tuple[np.ndarray, ...]:
    """Return the mean and both covariances from the outputs of members or samples."""
    embedded, stds = (torch.stack(values).double() for values in zip(*outputs, strict=True))
    mean = manifold.project(embedded.mean(0))
    spread = manifold.minus(
        manifold.project(embedded), mean.expand(len(embedded), -1, -1)
    ).transpose(0, 1)
    epistemic = spread.mT @ spread / (len(embedded) - 1)
    return mean.numpy(), stds.square().mean(0).diag_embed().numpy(), epistemic.numpy()


def fit_ensembles(
    manifold: Manifold, pairs: Sequence[tuple[np.ndarray, np.ndarray]], steps: int, device: str
) -> list[list[GaussianNetwork]]:
    """Return an ensemble for each (x, y), after Lakshminarayanan et al."""
    xs, ys = (
        torch.tensor(np.array(values), dtype=torch.float32) for values in zip(*pairs, strict=True)
    )
    teams = [
        [GaussianNetwork(manifold, x, y) for _ in range(MEMBERS)]
        for x, y in zip(xs, ys, strict=True)
    ]
    teams = [[member.to(device) for member in team] for team in teams]
    data, no_folds = (
        {"x": xs[:, None].to(device), "target": ys[:, None].to(device)},
        torch.full(xs.shape[:2], -1, device=device),
    )
    optimise(
        teams,
        GaussianNetwork.loss,
        data,
        no_folds,
        Schedule(steps, 128, 1e-3, 0, None),
        lambda _: None,
    )
    return [[member.cpu().eval() for member in team] for team in teams]
