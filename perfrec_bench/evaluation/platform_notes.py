"""Describes what the results on a full-catalog world rest on: its data and its creator assumptions."""

from torch import Tensor

from perfrec_env import Rules, World
from perfrec_env.data.summary import format_coverage

_AUDIENCES = {"clicked": "clicked it", "shown": "were shown it", "candidates": "were shown it"}


def describe_platform(world: World, rules: Rules) -> dict[str, str]:
    """Return short paragraphs by title, for the report."""
    notes = {}
    if coverage := format_coverage(world.provenance):
        notes["Data"] = f"The world keeps {coverage}."
        notes["Validation"] = world.provenance.get(
            "validation", "Not validated in this run. Use `perfrec world validate`."
        )
    notes["Creators"] = " ".join(
        [
            _describe_publishing(rules),
            _describe_turnover(rules),
            "These are assumptions: they were not fitted to the data, or validated on real creators.",
        ]
    )
    return notes


def _describe_publishing(rules: Rules) -> str:
    options = rules.options
    publishing = f"Each publishes a new version with probability {options['publish_rate']:g} per round."
    if options["creators"] != "best_response":
        model = options["creators"] if isinstance(options["creators"], str) else "custom"
        return f"{publishing} Its features follow the creator model {model!r}."
    if not isinstance(rules.alpha, Tensor) and rules.alpha == float("inf"):
        return f"{publishing} Its features never change."
    cost = "unequal costs α" if isinstance(rules.alpha, Tensor) else f"the cost α={rules.alpha:g}"
    return f"{publishing} It moves towards the users who {_AUDIENCES[options['audience']]}, at {cost}."


def _describe_turnover(rules: Rules) -> str:
    options = rules.options
    if not options["exit_threshold"]:
        return "Nobody exits."
    return (
        f"A creator exits when their mean exposure falls below {options['exit_threshold']:.0%} of an equal "
        f"share, and is replaced with probability {options['entry_rate']:g} per round."
    )
