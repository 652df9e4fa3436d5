"""Tasks and strategies that several test files share."""

import numpy as np
from hypothesis import strategies as st

from hetevidence_gym import Task

LOPSIDED = {"kind": "table", "p_a": [0.5, 0.3, 0.2], "p_b": [0.1, 0.35, 0.55]}
CONCLUSIVE = {"kind": "table", "p_a": [0.6, 0.4, 0.0], "p_b": [0.3, 0.5, 0.2]}
BEADS = {"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}
EVIDENCE = ["shapes", "kira", "gaussian", LOPSIDED, CONCLUSIVE]
DEADLINES = [{}, {"deadline": 3}, {"deadline": 3, "at_deadline": "blank"}]

columns = st.lists(st.integers(1, 20), min_size=3, max_size=3).map(
    lambda counts: list(np.array(counts) / sum(counts))
)
tables = st.fixed_dictionaries({"kind": st.just("table"), "p_a": columns, "p_b": columns})
scales = st.lists(st.sampled_from([0, 0.5, 1, 2]), min_size=1, max_size=3)
costs = st.lists(st.sampled_from([0, 0.005, 0.02, 0.08]), min_size=1, max_size=3)


def short_tasks(evidence):
    return st.builds(
        Task,
        cost=costs,
        deadline=st.integers(0, 4),
        at_deadline=st.sampled_from(["timeout", "blank"]),
        urgency=st.sampled_from([0, 0.01]),
        prior_b=st.sampled_from([0.5, 0.3, 0.62]),
        reward=st.sampled_from([1, 2]),
        penalty=st.sampled_from([0, 0.5]),
        evidence=evidence,
        strength=scales,
        difficulty=st.none() | scales,
    )
