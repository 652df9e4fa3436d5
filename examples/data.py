# %% [markdown]
# # I have data
#
# These are real choices, collected by Ma, Westhoff & van Duijvenvoorde (2022), Scientific Reports
# 12, 7634 (MIT licence; contact the author if you plan to work with them). Young people turned up
# to 25 tiles, free of charge, and then chose whether to trust a partner. We ask when they stopped.

# %%
import matplotlib.pyplot as plt
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import analyses, figures, fit
from hetevidence_gym.experiments.examples import EXAMPLES

# %% [markdown]
# A file needs a row a trial: the `stimuli` in order, how many `samples` were seen, and the
# `choice`. To be quick, we take four people from each of the youngest and the oldest groups.

# %%
everyone = pd.read_csv(EXAMPLES["trust"].path)
people = everyone.query("group in ['age1', 'age5']").drop_duplicates("subject")
trials = everyone[everyone["subject"].isin(people.groupby("group").head(4)["subject"])]
trials.head()

# %% [markdown]
# Describe the task as they met it. Here a tile is green with a chance of 0.6 if the partner can be
# trusted, and some partners are much easier to read than others.

# %%
tiles = {"kind": "table", "p_a": [0.6, 0.4], "p_b": [0.4, 0.6]}
task = Task(evidence=tiles, difficulty=[1, 3.419, 20], deadline=25, cost=0)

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
# `hetevidence fit trust --out results/trust` fits all 157 people, with every model, and writes the
# report. docs/files.md says how to read your own file, and docs/fitting.md what to check.
