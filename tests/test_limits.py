"""Each stated limit lets its own value through, and refuses the next by name."""

import json
import warnings

import gymnasium as gym
import numpy as np
import pytest
from tasks import BEADS

from hetevidence_gym import ActiveTask, BlockTask, InputError, Task
from hetevidence_gym.checks import known_keys, seed_value
from hetevidence_gym.conditions import as_conditions, read_design
from hetevidence_gym.files import require_unused, write_file, write_folder
from hetevidence_gym.formats import DamagedError, Format
from hetevidence_gym.normative import BoundRule, FixedSamples, Sprt, solve
from hetevidence_gym.timing import RunningRate
from hetevidence_gym.wrappers import ChargeForTime


def table(count):
    return {"kind": "table", "p_a": [1 / count] * count, "p_b": [1 / count] * count}


def active(states=2, choices=2, sources=1, stimuli=2, **others):
    payoffs = np.arange(states * choices).reshape(states, choices)
    p = np.full((states, stimuli), 1 / stimuli)
    listed = [{"name": f"s{n}", "p": p, "cost": 0} for n in range(sources)]
    return ActiveTask(**{"payoffs": payoffs, "sources": listed, "deadline": 1} | others)


def vector(**arguments):
    return gym.make_vec("HetEvidence-v0", **arguments)


TIMED = {"timing": {"between": 1}}
# What is made from a value, the least and the most allowed, a step, and a word of the refusal.
RANGES = [
    (lambda x: Task(cost=x), 0, 1e9, 0.5, "cost"),
    (lambda x: Task(cost=[x]), 0, 1e9, 0.5, "cost"),
    (lambda n: Task(cost=[0.1] * n), 1, 1_000, 1, "cost"),
    (lambda x: Task(urgency=x), 0, 1e9, 0.5, "urgency"),
    (lambda x: Task(strength=x), 0, 100, 0.5, "strength"),
    (lambda x: Task(hazard=x), 0, 0.98, 0.01, "hazard"),
    (lambda x: Task(reward=x, penalty=1), 0, 1e9, 0.5, "reward"),
    (lambda x: Task(reward={"a": x, "b": 1}, penalty=1), 0, 1e9, 0.5, "reward a"),
    (lambda x: Task(prior_b=x), 0.01, 0.99, 0.01, "prior_b"),
    (lambda n: Task(deadline=n), 0, 1_000, 1, "deadline"),
    (lambda n: Task(min_samples=n), 0, 1_000, 1, "min_samples"),
    (lambda n: Task(min_samples=n, deadline=4), 0, 4, 1, "min_samples"),
    (lambda x: Task(difficulty=[x]), 0, 100, 0.5, "difficulty"),
    (lambda n: Task(difficulty=[1] * n), 1, 32, 1, "difficulty"),
    (lambda x: Task(timing={"between": 1, "sample": x}), 0, 1e6, 0.5, "timing sample"),
    (lambda x: Task(evidence={"kind": "gaussian", "mean": x, "sd": 2}), 0, 20, 0.5, "mean"),
    (lambda x: Task(evidence={"kind": "gaussian", "mean": 0, "sd": x}), 1e-9, 1e9, 0.5, "sd"),
    (lambda n: Task(evidence={"kind": "tokens", "count": n}), 1, 999, 2, "count"),
    (lambda x: Task(evidence={"kind": "weights", "log10": [-x, x]}), -11, 11, 0.5, "log10"),
    (lambda n: active(states=n), 2, 1_024, 1, "payoffs"),
    (lambda n: active(choices=n), 2, 26, 1, "payoffs"),
    (lambda n: active(sources=n), 1, 32, 1, "sources"),
    (lambda n: active(deadline=n), 0, 1_000, 1, "deadline"),
    (lambda x: active(payoffs=[[x, 0], [0, 1]]), -1e9, 1e9, 0.5, "payoffs"),
    (lambda x: active(prior=[x, 1 - x]), 0, 1, 0.5, r"prior\[0\]"),
    (lambda n: named("x" * n), 1, 40, 1, "name"),
    (lambda n: ActiveTask.options(count=n), 2, 26, 1, "count"),
    (lambda x: ActiveTask.options(p=x), 0, 1, 0.5, "^p "),
    (lambda x: ActiveTask.options(cost=x), 0, 1e9, 0.5, "cost"),
    (lambda x: ActiveTask.sure_option(p=x), 0, 1, 0.5, r"^p\[0\] "),
    (lambda n: ActiveTask.sure_option(p=np.linspace(0.5, 0.9, n)), 1, 32, 1, "^p "),
    (lambda x: ActiveTask.sure_option(pays=x), -1e9, 1e9, 0.5, "pays"),
    (lambda x: ActiveTask.cheap_and_dear(p=[x, 0.7]), 0, 1, 0.5, r"^p\[0\] "),
    (lambda x: ActiveTask.cheap_and_dear(cost=[x, 0]), 0, 1e9, 0.5, r"^cost\[0\]"),
    (lambda n: ActiveTask.cheap_and_dear(p=[0.7] * n), 2, 2, 1, "^p "),
    (lambda n: ActiveTask.cheap_and_dear(cost=[0] * n), 2, 2, 1, "cost"),
    (lambda n: ActiveTask.items(count=n, worth=[0.2, 0.8]), 2, 10, 1, "count"),
    (lambda n: ActiveTask.items(count=2, worth=np.linspace(0, 1, n)), 2, 32, 1, "worth"),
    (lambda x: ActiveTask.items(worth=[x, 0.3]), 0, 1, 0.5, "worth"),
    (lambda n: BlockTask(trials=n), 1, 1_000, 1, "trials"),
    (lambda x: BlockTask(switch=x), 0, 1, 0.5, "switch"),
    (lambda x: BlockTask(priors=[x, 0.5]), 0.001, 0.999, 0.0005, "priors"),
    (lambda n: BlockTask(priors=np.linspace(0.1, 0.9, n)), 2, 16, 1, "priors"),
    (lambda n: as_conditions(dict.fromkeys(range(n), Task())), 1, 1_000, 1, "named ones"),
    (lambda n: vector(max_episode_steps=n), 1, 2**31, 1, "max_episode_steps"),
    (lambda n: ChargeForTime(gym.make("HetEvidence-v0", **TIMED), n), 2, 10**12, 1, "memory"),
    (seed_value, 0, 2**32 - 1, 1, "seed"),
    (lambda x: BoundRule(Task(), x), 0, 1e6, 0.5, "bound_log10"),
    (lambda x: BoundRule(Task(), 1, x), 0, 1e6, 0.5, "softness_log10"),
    (lambda n: FixedSamples(Task(), n), 0, 1_999, 1, "samples"),
    (lambda n: FixedSamples(Task(deadline=4), n), 0, 4, 1, "samples"),
    (lambda x: Sprt(Task(), x, 0.5), 1e-12, 0.25, 0.25, "alpha"),
    (lambda x: Sprt(Task(), 0.5, x), 1e-12, 0.25, 0.25, "beta"),
    (lambda x: solve(Task(deadline=1), x), 0, 1e9, 0.5, "temperature"),
]


def named(name):
    return ActiveTask([[1, 0], [0, 1]], active().sources, 1, choices=[name, "other"])


@pytest.mark.parametrize(
    "case", [RANGES[:19], RANGES[19:39], RANGES[39:]], ids=["task", "active", "rest"]
)
def test_a_range_holds_its_ends_and_nothing_beyond(case):
    for make, least, most, step, word in case:
        make(least), make(most)
        for beyond in (least - step, most + step):
            with pytest.raises(InputError, match=word):
                make(beyond)


def test_limits_on_products():
    strengths = np.linspace(0.5, 1, 25)
    assert (
        Task(evidence=table(250), strength=strengths, difficulty=[1] * 16).source.stimulus_count
        == 250
    )
    with pytest.raises(InputError, match="at most 100,000"):
        Task(evidence=table(250), strength=strengths, difficulty=[1] * 17)
    assert Task(evidence=table(256)).observation_space().shape == (256,)
    with pytest.raises(InputError, match="1 to 256"):
        Task(evidence=table(257))
    assert active(sources=2, stimuli=64).observation_space().shape == (128,)
    with pytest.raises(InputError, match="129 stimuli in all"):
        active(sources=3, stimuli=43)
    with pytest.raises(InputError, match="2,187 hidden states"):
        ActiveTask.items(count=7)
    for count in (0, 1_000_001):
        with pytest.raises(InputError, match="num_envs must be a whole number from 1 to 1,000,000"):
            vector(num_envs=count)


def test_a_table_that_is_nearly_right_is_mended_with_a_word_at_the_callers_line():
    with pytest.warns(UserWarning, match="p_a sums to 0.99; it is scaled to 1") as caught:
        task = Task(evidence={"kind": "table", "p_a": [0.33] * 3, "p_b": [0.2, 0.3, 0.5]})
    assert task.evidence["p_a"] == pytest.approx([1 / 3] * 3)
    assert [each.filename for each in caught] == [__file__]
    for wrong in (0.48, 0.52):
        with pytest.raises(InputError, match="p_b must sum to 1"):
            Task(evidence=BEADS | {"p_b": [0.5, wrong]})

    weights = {"kind": "weights", "log10": [-0.5, 0.5]}
    with pytest.warns(UserWarning, match="1.01 times as frequent") as caught:
        task = Task(evidence=weights | {"frequency": [1.01, 1]})
    assert task.evidence["frequency"] == pytest.approx([1.01, 1.01])
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(InputError, match=r"1\.03 times"):
        Task(evidence=weights | {"frequency": [1.03, 1]})
    with pytest.raises(InputError, match="a weight for each side"):
        Task(evidence={"kind": "weights", "log10": [0, 0.5]})
    with warnings.catch_warnings(action="error"):
        Task(evidence=weights), Task(evidence=BEADS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalty": -1}, "must pay less than the reward"),
        ({"reward": 0}, "^reward and penalty are both 0"),
        ({"reward": {"a": 0, "b": 1}}, "^reward for A and penalty for B"),
        ({"reward": {"a": 1, "b": 0}}, "^reward for B and penalty for A"),
        ({"reward": {"a": 1, "A": 1, "b": 2}}, "keys a and b"),
        ({"evidence": "tokens", "deadline": 9}, "deadline is 9, but this evidence sets it to 15"),
        ({"evidence": {"kind": "tokens", "count": 4}}, "odd"),
        ({"timing": {"sample": 1}}, "can take no time"),
        ({"timing": {"after_error": 1}}, "can take no time"),
        ({"timing": {"between": 1, "per_unseen": 1}}, "needs a deadline"),
        ({"timing": {"sample": 1, "per_unseen": 1}, "deadline": 0}, "can take no time"),
    ],
)
def test_a_task_without_a_problem_in_it_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Task(**arguments)


def test_a_timing_needs_only_that_no_trial_is_instant():
    for others, at_once in (
        ({"timing": {"sample": 2}, "min_samples": 1}, 0),
        ({"timing": {"sample": 2, "after_error": 3}}, 1.5),
        ({"timing": {"sample": 2, "per_unseen": 1}, "deadline": 4}, 4),
    ):
        assert Task(**others).seconds(0, 0.5) == at_once
    running = RunningRate()
    assert (running.rate, running.add(3, 2, 0.5), running.add(1, 4, 0.5)) == (0, 1.5, 0.5)
    assert running.add(-9, 1, 0.5) == 0


def test_an_unknown_key_gets_the_nearest_spelling_or_else_the_list():
    with pytest.raises(InputError, match=r"^unknown key 'cots'\. Did you mean 'cost'\?$"):
        known_keys("key", ["cost", "cots"], ["cost", "prior"])
    with pytest.raises(InputError, match=r"Known: cost, prior\.$"):
        known_keys("key", ["zzz"], ["cost", "prior"])


def test_a_design_is_read_up_to_its_size_and_says_what_is_wrong(tmp_path):
    path, text = tmp_path / "design.toml", '[task]\ncost = 0.5\ndeadline = "none"\n'
    path.write_text(text.ljust(2**20))
    assert read_design(path, {"urgency": 1}) == (Task(cost=0.5, urgency=1), {})
    for content, message in (
        (text.ljust(2**20 + 1), "larger than"),
        ("conditions = []", "one or more"),
        ("conditions = [1]", "one or more"),
        ("task = 3", "task must be a table"),
        ("[[conditions]]", "a name of its own"),
        ('[[conditions]]\nname = "a"\n' * 2, "a name of its own"),
        ('[[conditions]]\nname = "a"\ntask = { urgency = 2 }', "urgency is set both by a flag"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            read_design(path, {"urgency": 1})


def test_a_record_is_upgraded_from_its_own_version_and_sealed_from_the_stated_one():
    upgraders = tuple(lambda record, n=n: record | {"steps": [*record["steps"], n]} for n in (2, 3))
    stored = [Format("x", upgraders[:n], 2 if n else None).encode({"steps": []}) for n in range(3)]
    today = Format("x", upgraders, sealed_from=2)
    assert [today.decode(each, "f")["steps"] for each in stored] == [[2, 3], [3], []]
    second = json.loads(stored[1])
    for record, message in (
        (second | {"steps": [1]}, "was edited"),
        ({key: each for key, each in second.items() if key != "checksum"}, "was edited"),
        (second | {"format_version": 0}, "format_version is 0"),
        (second | {"format_version": True}, "format_version is True"),
        (second | {"format": "other"}, "not a hetevidence x record"),
        ([], "not a hetevidence x record"),
    ):
        with pytest.raises(DamagedError, match=message):
            today.decode(json.dumps(record).encode(), "f")
    with pytest.raises(InputError, match="version 4, and this release reads up to version 3"):
        today.decode(json.dumps(second | {"format_version": 4}).encode(), "f")
    with pytest.raises(ValueError, match="JSON"):
        today.encode({"value": np.nan})


def test_files_appear_whole_in_new_folders_and_leave_nothing_behind(tmp_path, monkeypatch):
    write_file(tmp_path / "a/b/one", b"1")
    write_file(tmp_path / "a/b/one", b"2")
    write_folder(tmp_path / "c/d/e", {"f/g/two": b"3", "f/g/three": b"4"})
    (tmp_path / "empty").mkdir()
    write_folder(tmp_path / "empty", {"four": b"5"})
    for write in (write_file, lambda path, content: write_folder(path, {"x": content})):
        with pytest.raises(TypeError):
            write(tmp_path / "failed", None)
    found = {p.name: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    assert found == {"one": b"2", "two": b"3", "three": b"4", "four": b"5"}
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a", "c", "empty"]
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for folder, message in (
        ("a", "already holds"),
        ("a/b/one", "already holds"),
        ("a/b/one/inside", "not a writable folder"),
        ("here", "current folder"),
    ):
        with pytest.raises(InputError, match=message):
            require_unused(tmp_path / folder)
