# %% [markdown]
# # I have data
#
# These data are **simulated**, so that we know the truth. Two groups see shapes, one at a time,
# until they choose a side. The careful group's bound is 1.4 on average, and the hasty group's 1.0.
# For your own file, give `fit` its path in place of the table.

# %%
import matplotlib.pyplot as plt

from hetevidence_gym import Task
from hetevidence_gym.experiments import analyses, figures, fit
from hetevidence_gym.experiments.examples import simulated_trials

# %% [markdown]
# A file needs a row a trial: the `stimuli` in order, how many `samples` were seen, and the
# `choice`.

# %%
trials = simulated_trials(people=4)
trials.head()

# %% [markdown]
# Describe the task as they met it. A sample cost a hundredth of the prize, with 15 at most.

# %%
task = Task(evidence="shapes", cost=0.01, deadline=15)

# %% [markdown]
# Each model adds up the evidence, with noise, and stops when the sum passes a *bound*. In one the
# bound is constant, and in the other it falls. Read the warnings first: eight people are few.

# %%
result = fit(
    trials,
    task,
    models=["constant", "collapsing"],
    flaws=["noise"],
    effects={"bound_log10": "group"},
)
result

# %% [markdown]
# Does the best model behave as the people did? On the left are their trials' lengths beside its
# own. On the right is each person's bound.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
for label, table in {"people": result.trials, "model": result.simulate(seed=0)}.items():
    figures.draw_decision_times(left, analyses.decision_times(table, task), label=label)
left.legend()
own = result.subject_estimates.query("model == @result.best_model and parameter == 'bound_log10'")
figures.draw_subject_estimates(right, own)

# %% [markdown]
# `hetevidence fit example --out results/example` fits 16 people, and writes the report.
# The manual says [how to read your own file](../docs/files.md), and
# [what to check](../docs/fitting.md).
