"""TorchRL's PPO on a batch of `Knobs-v0`, saved as a benchmark entry.

It needs the `torchrl` extra, and takes about a minute. PERFREC_QUICK=1 cuts it to two updates.
"""

import os

import torch
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torch import nn
from torchrl.envs import ExplorationType
from torchrl.modules import IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from perfrec_agents.rl import KnobPolicy, TrainedPolicy, make_torchrl_env, training_seeds

ENV_ID = "perfrec/SyntheticTopK-v0"
N_ENVS = 16
SEED = 1000
UPDATES = 2 if os.environ.get("PERFREC_QUICK") else 150


def create_network(output_size):
    return nn.Sequential(
        nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, output_size)
    )


torch.manual_seed(SEED)
env = make_torchrl_env("perfrec/Knobs-v0", N_ENVS, SEED, env=ENV_ID)
knobs = create_network(3)
noisy_knobs = nn.Sequential(knobs, AddStateIndependentNormalScale(3, init_value=-1.2))
actor = ProbabilisticActor(
    TensorDictModule(noisy_knobs, ["observation"], ["loc", "scale"]),
    ["loc", "scale"],
    distribution_class=IndependentNormal,
    default_interaction_type=ExplorationType.RANDOM,
    return_log_prob=True,
)
critic = ValueOperator(create_network(1), ["observation"])
advantage = GAE(gamma=1.0, lmbda=0.9, value_network=critic)
objective = ClipPPOLoss(actor, critic, normalize_advantage=True, entropy_coeff=0.02)
optimizer = torch.optim.Adam(objective.parameters(), lr=1e-3)

for update in range(UPDATES):
    with torch.no_grad():
        episodes = env.rollout(1000, actor)  # It stops when the episodes end.
        reward = episodes["next", "reward"].mean()
        episodes["next", "reward"] -= reward  # Episodes have one length, so this only helps the critic.
        steps = advantage(episodes).reshape(-1)
    for _ in range(5):
        for rows in torch.randperm(len(steps)).chunk(2):
            losses = objective(steps[rows])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimizer.step()
    if update % 10 == 0:
        print(f"{(update + 1) * len(steps):6} steps: reward {reward:.3f}")

TrainedPolicy(KnobPolicy(knobs), seeds=training_seeds(SEED)).save("torchrl.safetensors")
print(f"To compare: perfrec benchmark --env {ENV_ID} --agents strategic,constant_knobs,torchrl.safetensors")
