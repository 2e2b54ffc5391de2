"""The command `perfrec run`."""

from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.terminal import print_message

_PRINTED_COLUMNS = [
    "round",
    "reward",
    "ndcg",
    "diversity",
    "relevance",
    "degrees_moved",
    "degrees_from_start",
]


def run(
    world: Annotated[Path, typer.Option(help="A saved world.")],
    agent: options.Agent,
    out: Annotated[Path, typer.Option(help="A new or empty directory.")],
    seed: options.EpisodeSeed = None,
    settings: options.Settings = None,
    agent_settings: options.AgentSettings = None,
) -> None:
    """Write an episode's embeddings, slates and items under the original ids."""
    from perfrec_bench.evaluation.scenarios import get_rule_option_names
    from perfrec_bench.exports.recording import record
    from perfrec_env import checks
    from perfrec_env.progress import show_progress

    entry = options.parse_entry(agent, agent_settings)
    env_options = options.parse_settings(settings)
    checks.validate_option_names(env_options, get_rule_option_names(env_options))
    seed = options.resolve_episode_seed(seed)
    with show_progress("Running") as progress:
        table = record(
            world, agent, out, seed=seed, agent_options=entry.options, progress=progress, **env_options
        )
    print_message(table[_PRINTED_COLUMNS].to_string(index=False, float_format="{:.3f}".format))
    first_round_degrees = table["degrees_moved"].iloc[0]
    final_degrees = table["degrees_from_start"].iloc[-1]
    print_message(
        f"\nOn average, items moved {first_round_degrees:.1f} degrees in the first round and ended "
        f"{final_degrees:.1f} degrees from their start. `perfrec estimate` fits α to your catalog's history."
    )
    print_message(f"Wrote embeddings.csv, shown.csv, items.csv and rounds.csv in {out}.")
