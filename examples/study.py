# %% [markdown]
# # I have a patient study
#
# From a folder of files and a questionnaire to a contrast, a correlation, an exclusion and a file
# of regressors. **All the data here are simulated.** The first cell makes them: 14 people draw
# beads at three prices, the anxious ones wait for more evidence, and one person only guesses.

# %%
from pathlib import Path
from tempfile import mkdtemp

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import Fit, evaluate, fit
from hetevidence_gym.experiments.observers import Observer

beads = {"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}
costs = {"cheap": 0.005, "mid": 0.01, "dear": 0.03}
conditions = {name: Task(evidence=beads, deadline=12, cost=cost) for name, cost in costs.items()}

lab, rng = Path(mkdtemp()), np.random.default_rng(0)
(lab / "trials").mkdir()
people = pd.DataFrame({"subject": [f"sim{n:02}" for n in range(14)]})
people["anxiety"] = rng.integers(20, 70, len(people))
people.to_csv(lab / "questionnaire.csv", index=False)
for subject, anxiety in people.to_numpy():
    own, blocks = 0.8 + anxiety / 100 + rng.normal(0, 0.08), []
    for name, task in conditions.items():
        values = {"bound_log10": own - 12 * task.cost, "softness_log10": 0.12, "noise_log10": 0.15}
        if subject == "sim05":
            values |= {"bound_log10": 50, "softness_log10": 1, "noise_log10": 5, "lapse": 0.2}
        played = evaluate(
            Observer(task, **values), task, 25, int(rng.integers(10**6)), name=subject
        )
        blocks.append(played.trials.assign(condition=name))
    pd.concat(blocks).to_csv(lab / "trials" / f"{subject}.csv", index=False)

# %% [markdown]
# `fit` reads the whole folder, and joins the questionnaire by subject. Say that `sim13` did not
# finish the interview, and so is excluded. The notes count that.

# %%
result = fit(
    lab / "trials",
    conditions,
    participants=lab / "questionnaire.csv",
    exclude=["sim13"],
    models=["constant"],
    flaws=["noise"],
)
print(result, *result.notes, sep="\n\n")

# %% [markdown]
# A careless subject is not excluded. The model allows that anyone may be answering at random, and
# whoever does hardly counts in its estimates.

# %%
result.subjects.nlargest(3, "p_careless")[["subject", "p_careless"]].round(2)

# %% [markdown]
# Each effect sets a condition against `cheap`. A *contrast* compares others. The truth is -0.24.

# %%
result.contrast("bound_log10", "condition[T.dear] - condition[T.mid]").round(2)

# %% [markdown]
# Does the bound go with anxiety? Ask the model, which knows how unsure each person's bound is.

# %%
result.correlation("bound_log10", "anxiety").round(2)

# %% [markdown]
# A saved fit can be opened later, and asked the same things. `steps` gives a row for each decision,
# to be set beside brain data. The figure shows what one person probably held in mind in one trial.

# %%
result.save(lab / "fit")
steps = Fit.load(lab / "fit").steps()
steps.to_csv(lab / "regressors.csv", index=False)

trial = steps.query("subject == 'sim00' and condition == 'cheap' and trial == 1")
plt.errorbar(trial["step"], trial["lead_mean_log10"], trial["lead_sd_log10"], label="lead ± SD")
plt.plot(trial["step"], trial["bound_log10"], "k--", label="bound")
plt.plot(trial["step"], -trial["bound_log10"], "k--")
plt.gca().set(xlabel="samples seen", ylabel="evidence for B (log₁₀)")
plt.legend()
trial.round(2)
