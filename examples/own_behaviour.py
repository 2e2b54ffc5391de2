"""A behaviour from outside the package, with its own option, memory and metric.

From this directory, its metric reaches `results.csv` and the report with:
    perfrec benchmark --agents centered --set 'behaviours=["own_behaviour:Burnout"]' --set burnout_rate=0.3
"""

from typing import Annotated, TypedDict

import gymnasium as gym
import torch

import perfrec_agents
from perfrec_env import Behaviour, Metric, Option


class BurnoutOptions(TypedDict, total=False):
    burnout_rate: Annotated[float, Option(0.1, "The fatigue that each unit of movement adds.")]


def get_fatigue(state, outcome, rules):
    return state.memory["item_fatigue"]


class Burnout(Behaviour):
    """Movement adds to a creator's fatigue, which is the fraction of each later change that is undone."""

    options: BurnoutOptions
    metrics = (Metric("fatigue", get_fatigue, scope="item", low=0, high=1),)

    def start(self, state, rules):
        return state.remember(item_fatigue=torch.zeros(state.features.shape[:-1]))

    def update(self, state, outcome, rules):
        fatigue = state.memory["item_fatigue"]
        change = state.features - outcome.features_before
        features = torch.nn.functional.normalize(state.features - fatigue[..., None] * change, dim=-1)
        next_fatigue = (fatigue + self.options["burnout_rate"] * change.norm(dim=-1)).clamp_max(1)
        return state._replace(features=features).remember(item_fatigue=next_fatigue)


if __name__ == "__main__":
    for rate in 0.0, 0.5:
        env = gym.make("perfrec/SyntheticTopK-v0", behaviours=[Burnout], burnout_rate=rate)
        agent = perfrec_agents.make("centered", env)
        observation, info = env.reset(seed=0)
        for _ in range(10):
            observation, reward, _, _, info = env.step(agent.act(observation))
        print(f"Burnout rate {rate}: fatigue {info['fatigue']:.2f}, diversity {info['diversity']:.2f}")
