"""Random active tasks, and answers for them by enumerating every history."""

import itertools

import numpy as np
import pandas as pd

from hetevidence_gym import ActiveTask

GLANCE = {"name": "glance", "p": [[0.6, 0.4], [0.4, 0.6]], "cost": 0.002}
STARE = {"name": "stare", "p": [[0.85, 0.15], [0.15, 0.85]], "cost": 0.04}


def random_task(seed):
    """With zeros in p and in the prior, repeated columns, negative payoffs and free sources."""
    rng = np.random.default_rng(seed)
    hidden, sources = rng.integers(2, 5), []
    for index in range(rng.integers(1, 4)):
        p = rng.dirichlet(np.ones(rng.integers(1, 4)), hidden)
        p *= (rng.random(p.shape) > 0.25) | (p == p.max(axis=1, keepdims=True))
        if rng.random() < 0.3:
            p = np.column_stack([p, p[:, 0] / 2])
        cost = rng.choice([0, 0.01, rng.uniform(0, 0.1)])
        sources.append({"name": f"s{index}", "p": p / p.sum(axis=1, keepdims=True), "cost": cost})
    prior = rng.dirichlet(np.ones(hidden))
    prior[0] *= rng.random() > 0.2
    payoffs = rng.uniform(-2, 1, (hidden, rng.integers(2, 5)))
    return ActiveTask(payoffs, sources, rng.integers(0, 5), prior / prior.sum())


def next_steps(task, joint, source):
    """Each stimulus, with the chance of the longer history and each hidden state."""
    for stimulus, column in enumerate(np.array(task.sources[source]["p"]).T):
        if (joint * column).sum() > 0:
            yield stimulus, joint * column


def action_values(task, joint, left, temperature=0.0, extra_cost=0.0):
    values = list(joint @ np.array(task.payoffs) / joint.sum())
    for source, described in enumerate(task.sources):
        if left == 0:
            values.append(np.min(task.payoffs))
            continue
        total = -described["cost"] - extra_cost
        for _, later in next_steps(task, joint, source):
            after = action_values(task, later, left - 1, temperature, extra_cost)
            soft = temperature and temperature * np.logaddexp.reduce(after / temperature)
            total += later.sum() / joint.sum() * (soft if temperature else after.max())
        values.append(total)
    return np.array(values)


def value_of(task, policy, joint=None, step=0):
    """Of `policy(belief, step)`, which gives the chance of each action."""
    joint = task.hidden_priors if joint is None else joint
    chances, choices = policy(joint / joint.sum(), step), len(task.payoffs[0])
    total = chances[:choices] @ (joint @ np.array(task.payoffs))
    for source, chance in enumerate(chances[choices:]):
        if chance and step == task.deadline:
            total += chance * joint.sum() * np.min(task.payoffs)
        elif chance:
            later = (
                value_of(task, policy, j, step + 1) for _, j in next_steps(task, joint, source)
            )
            total += chance * (sum(later) - joint.sum() * task.sources[source]["cost"])
    return total


def soft_subject(task, trials, rng, extra_cost, temperature, lapse=0.0, stay=0.0, **labels):
    """Plays by the model as the docs state it, with values by enumeration. Returns its table."""
    choices, known, rows = len(task.payoffs[0]), {}, []
    for trial in range(trials):
        hidden = rng.choice(len(task.payoffs), p=task.hidden_priors)
        joint, seen, log_chance = task.hidden_priors, [], 0.0
        for step in itertools.count():
            if (key := tuple(sorted(seen))) not in known:
                left = task.deadline - step
                known[key] = action_values(task, joint, left, temperature, extra_cost)
            odds = np.exp((known[key] - known[key].max()) / temperature)
            odds = odds[:choices] if step == task.deadline else odds
            chances = odds / odds.sum()
            if 0 < step < task.deadline:
                looking = chances[choices:].sum()
                chances[choices + seen[-1][0]] *= np.exp(stay)
                chances[choices:] *= looking / chances[choices:].sum()
            chances = (1 - lapse) * chances + lapse / len(chances)
            action = rng.choice(len(chances), p=chances)
            log_chance += np.log(chances[action])
            if action < choices:
                break
            p = np.array(task.sources[action - choices]["p"])
            seen.append((action - choices, rng.choice(p.shape[1], p=p[hidden])))
            joint = joint * p[:, seen[-1][1]]
        rows.append(
            {
                "trial": trial + 1,
                "target": task.state_names[hidden],
                "sources": " ".join(task.sources[source]["name"] for source, _ in seen),
                "stimuli": " ".join(str(stimulus) for _, stimulus in seen),
                "samples": len(seen),
                "choice": task.actions.choices[action],
                "log_chance": log_chance,
            }
        )
    return pd.DataFrame(rows).assign(**labels)


def board(boxes, cost=0.02, **others):
    """Each box hides 0 or 1, and the right choice is whichever is in more of them."""
    states = np.array(list(itertools.product((0, 1), repeat=boxes)))
    sources = [
        {"name": f"box{n + 1}", "p": np.eye(2)[own], "cost": cost, "uses": 1}
        for n, own in enumerate(states.T)
    ]
    return ActiveTask(np.eye(2)[(2 * states.sum(axis=1) > boxes).astype(int)], sources, **others)
