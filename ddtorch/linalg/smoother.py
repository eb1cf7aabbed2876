"""How many parameters a linear fit really uses.

A fit that is linear in y predicts s(z)ᵀy at the input z. Its effective parameters are n times the
mean of ‖s(z)‖², over the training inputs or over test inputs (Curth, Jeffares and van der Schaar,
2023, "A U-turn on double descent"). Least squares has min(n, p) on the training inputs; the test
count peaks with the risk, and falls again beyond the threshold.
"""

from __future__ import annotations

from dataclasses import dataclass

from ddtorch.lazy import torch
from ddtorch.linalg.columns import WORK_LIMIT, Columns, identity
from ddtorch.linalg.kernel_ridge import KernelSpectrum
from ddtorch.linalg.spectrum import Spectrum, repeated_steps


@dataclass(frozen=True)
class Smoother:
    """What the counts need from a design, whatever the penalty. Both tensors are (trials, modes).

    >>> design = Columns.of(torch.eye(4, 3).double()[None])
    >>> smoother = Smoother.of_features(design, design, intercept=False)
    >>> smoother.counts(torch.zeros(1))[0].tolist()
    [3.0]
    """

    squares: torch.Tensor  # the squared singular values, which are the Gram matrix's eigenvalues
    reach: torch.Tensor  # n times the test inputs' mean of (k(z)ᵀu)², for each eigenvector u
    intercept: bool
    cutoff: torch.Tensor | float = 0.0  # a mode is dropped if its square plus λ is not above this

    @staticmethod
    def of_features(train: Columns, test: Columns, intercept: bool) -> Smoother:
        """With an intercept, `train` is the result of `drop_mean` and `test` is centred alike."""
        spectrum = Spectrum.of(train, train.block(0, 1))
        values = spectrum.values
        units = identity(values.shape[1], values).expand(len(values), -1, -1)[..., None]
        step = max(1, WORK_LIMIT // (len(values) * max(train.count, test.rows)))
        lengths = [
            test.times(spectrum.to_weights(some))[..., 0].square().mean(1)
            for some in units.split(step, 2)
        ]
        samples = train.rows + intercept
        return Smoother(values**2, samples * values**2 * torch.cat(lengths, 1), intercept)

    @staticmethod
    def of_kernel(gram: torch.Tensor, cross: torch.Tensor, intercept: bool) -> Smoother:
        """`cross` is the (trials, test rows, samples) kernel between test and training inputs."""
        spectrum = KernelSpectrum.of(gram, intercept)
        centred = cross if spectrum.means is None else cross - spectrum.means
        reach = gram.shape[1] * (centred @ spectrum.vectors).square().mean(1)
        return Smoother(spectrum.values, reach, intercept, spectrum.cutoff)

    @property
    def smallest_singular_value(self) -> torch.Tensor:
        """(trials,): the last of the min(n, p), which is 0 if the design is rank-deficient."""
        return (self.squares * (self.squares > self.cutoff)).amin(1).sqrt()

    def counts(
        self, ridge: torch.Tensor, descent: tuple[torch.Tensor, torch.Tensor] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The (trials,) counts on the training inputs and on the test inputs, at the (trials,) λ.

        `descent` holds each trial's step size and number of steps, if gradient descent on
        (‖y − Ax‖² + λ‖x‖²)/2 was stopped there.
        """
        shifted = self.squares + ridge[:, None]
        gain = 1 / shifted
        if descent is not None:
            size, steps = (value[:, None] for value in descent)
            gain = size * repeated_steps(size * shifted, steps)
        gain = torch.where(self.squares > self.cutoff, gain, 0)
        train, test = (self.squares * gain).square().sum(1), (self.reach * gain**2).sum(1)
        return train + self.intercept, test + self.intercept
