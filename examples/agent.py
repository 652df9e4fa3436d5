# %% [markdown]
# # I have an agent
#
# We train a small network on the task, and ask three things: how far is it from the best possible
# strategy, when does it stop, and how does it hold the evidence?

# %%
import gymnasium as gym
import matplotlib.pyplot as plt

from hetevidence_gym import Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import analyses, evaluate, figures
from hetevidence_gym.normative import solve

# %% [markdown]
# One of two answers is right, and pays 1. Each sample of evidence costs 0.02, and there are at
# most ten. `solve` finds the best strategy: sample until the summed evidence passes a *bound*.

# %%
task = Task(cost=0.02, deadline=10)
solve(task)

# %% [markdown]
# The network sees only the samples and its rewards. This is a quarter of the usual training.
# *Regret* is the reward that it gives up in a trial, against the best strategy.

# %%
model = RecurrentA2C("GruPolicy", gym.make("HetEvidence-v0", task=task), seed=0, episodes=300_000)
result = evaluate(model.learn(), task, trials=10_000)
result

# %% [markdown]
# Any other agent would do in `evaluate`: an SB3 model, or a plain function. What comes back is a
# table of trials, which is all that most analyses need.

# %%
result.trials.head()

# %% [markdown]
# On the left is the evidence that the network had when it chose. It seems to rise at first, but
# only because one sample cannot hold much. On the right is its bound: flat, and then falling as
# the deadline nears.

# %%
optimal = analyses.optimal_bound(task, 10)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
at_the_choice = analyses.evidence_at_decision(result.trials, task)
figures.draw_evidence_at_decision(left, at_the_choice, bound=optimal, label="network")
bound = analyses.bound_by_step(result.trials, task, most_trials=3_000)
figures.draw_bound_by_step(right, bound, optimal, label="network")
right.legend()

# %% [markdown]
# `replay` records the network's state at every step. Its *slow points* are where that state would
# rest. From there, each stimulus should move the policy by its true weight.

# %%
steps = analyses.replay(model, result.trials[:3_000], task)
points = analyses.slow_points(model, steps, task)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
figures.draw_slow_points(left, points)
figures.draw_stimulus_moves(right, analyses.stimulus_moves(model, points, task))
left.legend()

# %% [markdown]
# `result.save("results/mine")` and then `hetevidence report results/mine` give a page with every
# analysis of these trials. [Scoring](../docs/your-agent.md) and
# [Inside a network](../docs/networks.md) go on from here.
