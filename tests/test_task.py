import copy
import dataclasses
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from tasks import CONCLUSIVE, LOPSIDED, short_tasks, tables

from hetevidence_gym import InputError, Task
from hetevidence_gym.evidence import TableEvidence


def test_named_tables_are_the_published_ones():
    shapes = [0.006816, 0.025659, 0.073460, 0.159927, 0.319097, 0.232301, 0.128602, 0.054138]
    kira = [0.0075, 0.0222, 0.0641, 0.1781, 0.3553, 0.2026, 0.1112, 0.0592]
    for name, p_b, digits in (("shapes", shapes, 6), ("kira", kira, 4)):
        source = Task(evidence=name).source
        assert source.p_b.round(digits).tolist() == p_b
        assert source.p_a == pytest.approx(source.p_b[::-1])
        assert source.weights_log10 == pytest.approx([-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9])


@given(short_tasks(tables))
def test_task_survives_every_way_of_copying(task):
    for twin in (
        Task(**json.loads(json.dumps(task.to_dict()))),
        Task(**dataclasses.asdict(task)),
        pickle.loads(pickle.dumps(task)),
        copy.deepcopy(task),
        gym.make("HetEvidence-v0", **task.to_dict()).unwrapped.task,
    ):
        assert twin == task
        assert hash(twin) == hash(task)


def test_task_is_frozen():
    task = Task(evidence=LOPSIDED)
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.cost = 1
    with pytest.raises(TypeError):
        task.evidence["p_a"] = [1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"cost": -0.01}, "cost"),
        ({"cost": np.nan}, "cost"),
        ({"cost": "cheap"}, "cost"),
        ({"cost": []}, "cost"),
        ({"cost": [0.1, -1]}, r"cost\[1\]"),
        ({"deadline": -1}, "deadline"),
        ({"deadline": 2.5}, "deadline"),
        ({"deadline": True}, "deadline"),
        ({"deadline": 10**400}, "deadline"),
        ({"deadline": 1001}, "1,000"),
        ({"at_deadline": "stop"}, "at_deadline"),
        ({"prior_b": 1}, "prior_b"),
        ({"reward": 0}, "reward"),
        ({"strength": []}, "strength"),
        ({"difficulty": [1, -1]}, "difficulty"),
        ({"difficulty": 2}, "difficulty"),
        ({"evidence": "squares"}, "evidence"),
        ({"evidence": LOPSIDED | {"p_a": [0.5, 0.3, 0.1]}}, "p_a must sum to 1"),
        ({"evidence": LOPSIDED | {"p_a": [1]}}, "same length"),
        ({"evidence": LOPSIDED | {"p_a": [1 / 300] * 300}}, "256"),
        ({"evidence": {"kind": "gaussian", "sd": 0}}, "sd"),
        ({"evidence": {"kind": "gaussian", "sigma": 1}}, "sigma"),
        ({"evidence": CONCLUSIVE, "strength": 0.5}, "zero in one column"),
        ({"deadlin": 3}, "Did you mean 'deadline'"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    for make in (gym.make, gym.make_vec):
        with pytest.raises(InputError, match=named):
            make("HetEvidence-v0", **arguments)


class Skewed(TableEvidence, kind="skewed"):
    def __init__(self, task, share=0.7):
        super().__init__(task, p_a=[share, 1 - share], p_b=[1 - share, share])


def test_a_table_of_ones_own_needs_only_its_chances():
    assert Task(evidence={"kind": "skewed"}).source.p_b == pytest.approx([0.3, 0.7])
    task = Task(evidence={"kind": "skewed", "share": 0.8})
    assert Task.from_dict(task.to_dict()).source.p_b == pytest.approx([0.2, 0.8])
    with pytest.raises(InputError, match=r"unknown evidence key 'shar'. Did you mean 'share'"):
        Task(evidence={"kind": "skewed", "shar": 0.8})
    with pytest.raises(InputError, match="none of them below 0"):
        Task(evidence={"kind": "skewed", "share": 1.2})
