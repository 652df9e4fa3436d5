# %% [markdown]
# # I want to benchmark my own algorithm
#
# We write a small recurrent actor-critic from scratch, in one function, as CleanRL does. Then we
# score it on the suite, where 1 is the exact optimum and 0 is the best policy that sees nothing.

# %%
import gymnasium as gym
import torch
from torch import nn

from hetevidence_gym.experiments import score


class Agent(nn.Module):
    def __init__(self, observation_size: int, actions: int) -> None:
        super().__init__()
        self.memory = nn.GRUCell(observation_size, 32)
        self.actor, self.critic = nn.Linear(32, actions), nn.Linear(32, 1)

    def forward(self, observation, state, episode_start):
        keeps = torch.as_tensor(~episode_start)[:, None]
        state = self.memory(torch.as_tensor(observation), None if state is None else state * keeps)
        return torch.distributions.Categorical(logits=self.actor(state)), state

    @torch.no_grad()
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        """This is all that scoring needs: a batch of observations in, actions and a state out."""
        policy, state = self(observation, state, episode_start)
        return (policy.mode if deterministic else policy.sample()).numpy(), state


# %% [markdown]
# `make_agent` gets one env, a seed and its budget of steps, and returns a trained agent. The env's
# id also makes a fast vector env. Each update plays one whole episode in each of its 64 copies.


# %%
def make_agent(env: gym.Env, seed: int, steps: int) -> Agent:
    torch.manual_seed(seed)
    envs = gym.make_vec(env.spec.id, 64)
    agent = Agent(env.observation_space.shape[0], env.action_space.n)
    optimizer = torch.optim.Adam(agent.parameters(), lr=0.01)
    taken = 0
    while taken < steps:
        observation, _ = envs.reset(seed=seed * steps + taken)
        state, running, rows = None, torch.ones(64, dtype=bool), []
        while running.any():
            policy, state = agent(observation, state, ~running.numpy())
            action = policy.sample()
            observation, reward, terminated, truncated, _ = envs.step(action.numpy())
            value, reward = agent.critic(state)[:, 0], torch.as_tensor(reward).float()
            row = policy.log_prob(action), policy.entropy(), value, reward
            rows.append(torch.stack(row) * running)
            running = running & ~torch.as_tensor(terminated | truncated)
        taken += 64 * len(rows)
        log_prob, entropy, value, reward = torch.stack(rows, dim=1)
        advantage = reward.detach().flip(0).cumsum(0).flip(0) - value
        loss = -log_prob * advantage.detach() + 0.5 * advantage**2
        loss = loss - 0.05 * max(1 - taken / steps, 0) * entropy
        optimizer.zero_grad()
        loss.sum(0).mean().backward()
        optimizer.step()
    return agent


# %% [markdown]
# `quick` gives it a fifth of the standard budget, and one seed. Leave out `only` to run all 24
# envs. The stored baselines stand beside it, and so does the *foil*, which is the best simple
# policy that lacks the ability.

# %%
scores = score(make_agent, "results/suite", only=["integrating", "tracking"], quick=True)
scores

# %%
scores.figure()

# %% [markdown]
# `results/suite/report.html` has the same as a page. Score another agent into that folder, and the
# two share it. [The suite](../docs/suite.md) has the rest, and the same as a command.
