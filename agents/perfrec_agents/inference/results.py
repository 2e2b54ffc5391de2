"""The results of `estimate_creators`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MIN_EXPLAINED = 0.5
"""The fraction of the movement that a model must explain to count as a fit."""


class Fit(NamedTuple):
    """One creator model at its best cost.

    Attributes:
        model: The model's name.
        alpha: The estimate of α.
        low: The lower end of α's 95% confidence interval, which is valid if the model is correct.
        high: The upper end of that interval.
        temperature: The estimate of τ, or None for a model without one.
        explained: The fraction of the items' squared movement that the model predicts.
        directions: The fraction that it would predict with a separate cost for each item.
    """

    model: str
    alpha: float
    low: float
    high: float
    temperature: float | None
    explained: float
    directions: float


@dataclass(frozen=True, repr=False)
class Estimate:
    """The fits of all creator models. `str` formats them as a table.

    Attributes:
        fits: The fits, best first. It is empty if no item moved.
        excluded_models: The names of the models that were not simulated, since no α could make them best.
    """

    fits: Sequence[Fit]
    excluded_models: Sequence[str] = ()

    @property
    def best(self) -> Fit | None:
        """The best fit, or None if it explains less than half of the movement."""
        return self.fits[0] if self.fits and self.fits[0].explained >= MIN_EXPLAINED else None

    def __repr__(self) -> str:
        best = self.best
        if best is None:
            return f"<Estimate: none of {len(self.fits)} models fits>"
        return f"<Estimate: {best.model}, {_format_alpha(best)}, explained {best.explained:.1%}>"

    def __str__(self) -> str:
        if not self.fits:
            return "No item moved, so α is infinite under every model."
        header = f"{'Model':<26}{'α':>9}  {'95% interval':<22}{'τ':>7}{'Explained':>11}{'Directions':>12}"
        rows = [_format_row(fit) for fit in self.fits]
        rows += [f"{name:<26}excluded: the items did not move to its menu" for name in self.excluded_models]
        return "\n".join([header, *rows, "", self._format_conclusion()])

    def _format_conclusion(self) -> str:
        if best := self.best:
            text = f"{best.model} fits best, with {_format_alpha(best)}."
        else:
            text = "No model explains half of the movement with one α, so none of these values is reliable."
        best_aligned = max(self.fits, key=lambda fit: fit.directions)
        if best_aligned.directions > max(0.9, self.fits[0].explained + 0.1):
            text += f" Items move in the directions of {best_aligned.model}, but their costs differ."
        return text


def _format_alpha(fit: Fit) -> str:
    return f"α = {fit.alpha:.4g} [{fit.low:.4g}, {fit.high:.4g}]"


def _format_row(fit: Fit) -> str:
    interval = f"[{fit.low:.4g}, {fit.high:.4g}]"
    temperature = "" if fit.temperature is None else f"{fit.temperature:.3g}"
    fractions = f"{max(fit.explained, 0):>11.1%}{fit.directions:>12.1%}"
    return f"{fit.model:<26}{fit.alpha:>9.4g}  {interval:<22}{temperature:>7}{fractions}"
