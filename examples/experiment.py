# %% [markdown]
# # I want to run an experiment
#
# Do people gather less evidence when it costs more? One design file takes that question from a
# plan, through a page in the browser, to a fit.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from hetevidence_gym.experiments import figures

Path("design.toml").write_text("""
[task]
deadline = 10

[[conditions]]
name = "cheap"
task = { cost = 0.01 }

[[conditions]]
name = "dear"
task = { cost = 0.04 }

[experiment]
blocks = 2
block_trials = 15
bonus_per_point = 0.0005
currency = "GBP"
""")

# %% [markdown]
# ## How many people?
#
# `power` simulates noisy subjects whose *bound*, the evidence that they wait for, is 0.15 lower
# when samples are dear. It fits a few simulated experiments, and works out from their errors
# how often the effect would be found.

# %%
# !hetevidence power --design design.toml --effect condition:dear=-0.15 \
#     --subjects 4,8 --trials 20 --out power

# %%
_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
figures.draw_power(ax, pd.read_csv("power/power.csv"))
ax.legend()

# %% [markdown]
# ## The page
#
# `experiment` draws every participant's trials in advance, and writes a site. Open
# `study/index.html?pilot` to try it. Before anyone else does, put your consent form in the design.

# %%
# !hetevidence experiment --design design.toml --participants 8 --out study

# %%
planned = pd.read_csv("study/sequences.csv").query("block > 0")
planned.groupby("subject")[["left", "condition"]].first()

# %% [markdown]
# Which answer is on the left, and which condition comes first, are balanced across people.
#
# ## Collect and fit
#
# In the lab, run the server and send each person to the address that it prints. Every trial is
# saved under `study/data` as it ends. Then:
#
# ```sh
# hetevidence experiment serve study
# hetevidence experiment status study      # who has finished, and their bonus
# hetevidence fit study --out results/study
# ```
#
# [The manual](../docs/running.md) covers JATOS, Prolific and labs with no internet.
