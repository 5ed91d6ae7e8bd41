"""A tensor with its spread, and the arithmetic that all rules share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-24
"""Keeps roots, and their gradients, finite where there is no noise."""


class Noisy(NamedTuple):
    """A value that dropout or noise has reached."""

    mean: Tensor
    spread: Tensor
    """Variances in the mean's shape, or for (n, d) means perhaps an (n, d, d) covariance."""
    shared: Tensor | None = None
    """The part of a feature map's variances that is common to all positions of a channel.
    Pooling does not average it away."""
    root: "Noisy | None" = None
    """What it is an elementwise function of. Values of one root are not independent."""
    slope: Tensor | None = None
    """That function's; None for the root's length."""

    @property
    def is_full(self) -> bool:
        """Whether the spread is a covariance."""
        return self.spread.dim() > self.mean.dim()

    @property
    def is_length(self) -> bool:
        """Whether it is the length of its root."""
        return self.root is not None and self.slope is None

    @property
    def variances(self) -> Tensor:
        """One for each element."""
        return self.spread.diagonal(dim1=-2, dim2=-1) if self.is_full else self.spread

    def widened(self) -> "Noisy":
        """Return vectors with a covariance, and anything else as it is."""
        is_vector = self.mean.dim() == 2 and not self.is_full
        return self._replace(spread=self.spread.diag_embed()) if is_vector else self

    def mapped(self, mean: Tensor, function: Callable[[Tensor], Tensor]) -> "Noisy":
        """Return the value whose variances are a linear function of these."""
        keeps = self.shared is not None and mean.dim() > 2
        return Noisy(mean, function(self.variances), function(self.shared) if keeps else None)  # type: ignore[arg-type]

    def scaled(self, mean: Tensor, slope: Tensor, gain: Tensor | None = None) -> "Noisy":
        """Return an elementwise function of this value. `gain` is the slope's square, if known."""
        root, total = self, slope
        if self.root and self.slope is not None:
            root, total = self.root, self.slope * slope
        if self.is_full and mean.shape == self.mean.shape:
            slope = slope.expand_as(mean)
            return Noisy(mean, self.spread * slope[:, None] * slope[..., None], None, root, total)
        gain = slope * slope if gain is None else gain
        found = self.mapped(mean, lambda variances: (variances * gain).expand_as(mean))
        return found._replace(root=root, slope=total)

    def plus(self, variances: Tensor, shared: Tensor | None = None) -> "Noisy":
        """Return it with independent noise added, of which a part may be shared."""
        added = variances.expand_as(self.mean)
        if shared is not None and self.shared is not None:
            shared = shared + self.shared
        shared = self.shared if shared is None else shared.expand_as(self.mean)
        return Noisy(
            self.mean, self.spread + (added.diag_embed() if self.is_full else added), shared
        )

    def through(self, mean: Tensor, jacobian: Tensor) -> "Noisy":
        """Return a function of vectors that have a covariance."""
        return Noisy(mean, jacobian @ self.spread @ jacobian.mT)


def as_noisy(value: Tensor | Noisy) -> Noisy:
    """Give a plain tensor no spread."""
    return value if isinstance(value, Noisy) else Noisy(value, torch.zeros_like(value))
