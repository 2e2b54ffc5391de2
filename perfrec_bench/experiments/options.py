"""The options of an experiment's designs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfrec_env import checks

DESIGNS = ("user", "cluster", "catalog", "switchback")
_DEFAULT_PERIOD_COUNT = 10
_DESIGN_BY_OPTION = {"cluster_count": "cluster", "period": "switchback", "washout": "switchback"}


@dataclass(frozen=True)
class DesignOptions:
    """How the simulated tests are run.

    Args:
        designs: Some of `DESIGNS`.
        treated_fraction: The fraction of the units that get the treatment, between 0 and 1.
        duration: The rounds of a test. The default is the env's horizon.
        logs: With "shared", each arm observes every user's feedback. With "separate", it observes only the
            feedback of the users that it serves.
        cluster_count: The number of clusters. By default they are the graph's connected components if those
            are suitable, and otherwise there are 10.
        period: The rounds in a period of the switchback. The default is a tenth of `duration`, at least 1.
        washout: The rounds at the start of each period that are not measured. The default is `period // 2`.

    Raises:
        ValueError: If a value is invalid, or belongs to a design that is not in `designs`.
    """

    designs: Sequence[str] = DESIGNS
    treated_fraction: float = 0.5
    duration: int | None = None
    logs: str = "shared"
    cluster_count: int | None = None
    period: int | None = None
    washout: int | None = None

    def __post_init__(self) -> None:
        names = [self.designs] if isinstance(self.designs, str) else list(self.designs)
        if not names:
            raise ValueError(f"designs is empty. Pass some of {', '.join(DESIGNS)}.")
        for name in names:
            checks.validate_choice("design", name, DESIGNS)
        object.__setattr__(self, "designs", tuple(name for name in DESIGNS if name in names))
        fraction = checks.validate_number("treated_fraction", self.treated_fraction, maximum=1)
        if fraction in (0, 1):
            raise ValueError(f"treated_fraction={fraction:g} leaves an arm empty. Pass a value such as 0.5.")
        object.__setattr__(self, "treated_fraction", fraction)
        checks.validate_choice("logs", self.logs, ("shared", "separate"))
        for name, minimum in {"duration": 1, "cluster_count": 2, "period": 1, "washout": 0}.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.validate_integer(name, getattr(self, name), minimum))
        for name, design in _DESIGN_BY_OPTION.items():
            if getattr(self, name) is not None and design not in self.designs:
                raise ValueError(f"{name} applies to the {design} design only. Add that design, or drop it.")

    def resolve_rounds(self, horizon: int) -> DesignOptions:
        """Return these options with `duration` set, and with `period` and `washout` set if they apply.

        Args:
            horizon: The rounds in an episode of the scenario.

        Returns:
            The resolved options.

        Raises:
            ValueError: If `duration` exceeds `horizon`, or `washout` leaves no round of a period to measure.
        """
        duration = self.duration or horizon
        if duration > horizon:
            raise ValueError(
                f"duration={duration} exceeds the env's horizon={horizon}. Shorten it, or raise horizon."
            )
        if "switchback" not in self.designs:
            return replace(self, duration=duration)
        period = self.period or max(duration // _DEFAULT_PERIOD_COUNT, 1 + (self.washout or 0))
        washout = period // 2 if self.washout is None else self.washout
        if washout >= period:
            raise ValueError(
                f"washout={washout} leaves no round of period={period} to measure. Pass a longer period."
            )
        return replace(self, duration=duration, period=period, washout=washout)

    def select_design(self, design: str) -> DesignOptions:
        """Return the options of `design` alone, without the values that only other designs use."""
        unused = {name: None for name, owner in _DESIGN_BY_OPTION.items() if owner != design}
        return replace(self, designs=(design,), **unused)  # type: ignore[arg-type]
