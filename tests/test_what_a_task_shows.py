"""A task's own numbers, words and pictures, against ones worked out by hand."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats
from tasks import BEADS, CONCLUSIVE, LOPSIDED

from hetevidence_gym import ActiveTask, BlockTask, InputError, Task
from hetevidence_gym.cues import Cues
from hetevidence_gym.describing import notebook_html, value_text
from hetevidence_gym.wrappers import PreviousActionReward, SufficientState

BLUE, ORANGE, GREEN, GREY, BLACK = (0, 114, 178), (213, 94, 0), (0, 158, 115), (150,) * 3, (0,) * 3


def test_what_is_open_at_each_step_and_what_it_pays():
    task = Task(
        [0.1, 0.2],
        3,
        urgency=0.01,
        reward={"a": 2, "b": 5},
        penalty={"A": 1, "B": 3},
        strength=[2, 1],
        min_samples=1,
        prior_b=0.3,
        difficulty=[0.5, 2],
    )
    steps = np.arange(5)
    assert task.cost_at(steps) == pytest.approx([0.1, 0.21, 0.22, 0.23, 0.24])
    assert task.strength_at(steps).tolist() == [2, 1, 1, 0, 0]
    assert task.is_free_at(steps).tolist() == [False, True, True, False, False]
    assert task.takes_sample(steps, 0).tolist() == [True, False, False, False, False]
    assert task.takes_sample(steps, 2).tolist() == [True, True, True, False, False]
    assert task.payoffs.tolist() == [[2, -1], [-3, 5], [-3, -3]]
    assert task.stake == 5.5
    assert task.even_log10_odds == pytest.approx(np.log10(5 / 6))
    assert task.signed_scales.tolist() == [-0.5, 0.5, -2, 2]
    assert task.hidden_priors == pytest.approx([0.35, 0.15, 0.35, 0.15])
    assert task.is_right(np.array([0, 1, -1]), np.array([0, 0, -1])).tolist() == [
        True,
        False,
        False,
    ]
    assert task.assumed == ["at_deadline", "evidence", "timing", "hazard"]
    timed = Task(
        deadline=5, timing={"sample": 2, "between": 3, "after_error": 7, "per_unseen": 0.5}
    )
    assert (timed.seconds(2), timed.seconds(2, 0.5), timed.seconds(6, 0)) == (4, 12, 15)


def test_the_defaults_are_the_documented_ones():
    assert list(Task().to_dict().values()) == [
        0.01,
        None,
        "timeout",
        0,
        0.5,
        1,
        0,
        "shapes",
        1,
        None,
        0,
        None,
        0,
    ]
    assert BlockTask().stated() == {"priors": [0.1, 0.9], "switch": 0.05, "trials": 20}
    for family, arguments in {
        ActiveTask.options: (3, 0.5, 0.01, 12),
        ActiveTask.sure_option: (0.6, 0.7, 0.005, 12),
        ActiveTask.cheap_and_dear: ((0.6, 0.85), (0.002, 0.04), 12),
        ActiveTask.items: (3, (0.2, 0.5, 0.8), 0.005, 12),
    }.items():
        assert family() == family(*arguments)
    assert gym.make_vec("HetEvidence-v0").num_envs == 1


def test_gaussian_weights_densities_and_bins():
    source = Task(evidence={"kind": "gaussian", "mean": 1.5, "sd": 2}).source
    samples = np.array([-3.1, -2.9, -0.1, 0.1, 1.1, 2.9, 3.1])
    ratio = stats.norm.pdf(samples, 1.5, 2) / stats.norm.pdf(samples, -1.5, 2)
    assert source.weight_log10(samples) == pytest.approx(np.log10(ratio))
    bins, count = source.bins(samples)
    assert (bins.tolist(), count) == ([0, 1, 3, 4, 5, 6, 7], 8)
    assert source.observe(samples[:2], np.array([True, False])) == pytest.approx(
        np.array([[1, -1.55], [0, 0]])
    )
    assert source.observation_space() == gym.spaces.Box(np.float32([0, -1e6]), np.float32([1, 1e6]))
    drawn, unit = source.described(), 0.75 / np.log(10)  # the weight of a sample of 1
    assert drawn["weight_log10"][[0, -1]] == pytest.approx([-7.5 * unit, 7.5 * unit])
    for name, mean in (("p_a", -1.5), ("p_b", 1.5)):
        assert drawn[name] == pytest.approx(
            stats.norm.pdf(drawn["weight_log10"], mean * unit, 2 * unit)
        )
    weights, chances = source.outcomes(np.array([-1.0, 2]))
    assert chances @ weights == pytest.approx([-1.5 * unit, 3 * unit], rel=1e-4)
    assert chances @ weights**2 - (chances @ weights) ** 2 == pytest.approx(
        [4 * unit**2] * 2, rel=1e-3
    )
    assert source.log_normaliser(np.array([-1.0, 0, 2])) == pytest.approx([0, -0.28125, 0.84375])


def test_a_tables_weights_and_which_stimuli_can_occur():
    source = Task(
        evidence={"kind": "table", "p_a": [0.2, 0.8, 0, 0], "p_b": [0, 0.4, 0.6, 0]}
    ).source
    assert source.weights_log10 == pytest.approx([-12, np.log10(0.5), 12, 0])
    assert source.recognises(np.array([0, 1, 2, 3, 4, 0.5])).tolist() == [True] * 3 + [False] * 3
    assert source.usual_weight_log10 == pytest.approx(0.4 * np.log10(2))
    assert source.observation_space() == gym.spaces.Box(0, 1, (4,))
    assert [Task(evidence=each).source.picture for each in (BEADS, LOPSIDED)] == ["beads", "shapes"]
    for scaled in ({"strength": 2}, {"difficulty": [1, 2]}):
        with pytest.raises(InputError, match="cannot scale"):
            Task(evidence=CONCLUSIVE, **scaled)


def test_whether_a_sum_means_the_same_at_every_step():
    same = [
        Task(),
        Task(strength=[2, 1]),
        Task(evidence=LOPSIDED, strength=[2, 1]),
        Task(hazard=0.1),
    ]
    other = [
        Task(difficulty=[1, 2]),
        Task(evidence=LOPSIDED, strength=[1, 2]),
        Task(evidence="tokens"),
    ]
    assert [each.source.ignores_time for each in same + other] == [True] * 4 + [False] * 3


def test_evidence_fades_only_between_samples_that_are_shown():
    source = Task(evidence=BEADS, hazard=0.2, deadline=3).source
    faded = np.log10((0.8 * 10 + 0.2) / (0.2 * 10 + 0.8))
    assert source.carried(1.0, np.arange(4)) == pytest.approx([1, faded, faded, 1])


def test_a_task_in_words():
    assert value_text({"kind": "table", "p": [0.50, 1], "q": None}) == "table p [0.5, 1] q none"
    assert value_text([1] * 12) == f"[{'1, ' * 11}1]"
    assert value_text([1] * 13) == f"[{'1, ' * 12}… 13 in all]"
    rest = (
        "urgency 0, prior_b 0.5, reward 1, penalty 0, evidence shapes, strength 1, difficulty none"
    )
    assert Task(0.02).described() == f"cost 0.02; assumed by default: deadline none, {rest}"
    assert Task(0.02, 4, min_samples=1).described() == (
        f"cost 0.02, deadline 4, min_samples 1; assumed by default: at_deadline timeout, {rest}"
    )
    assert (
        Task().described(omit=["deadline"]).startswith("assumed by default: cost 0.01, at_deadline")
    )
    assert Task().described(assumed=[]).endswith("min_samples 0, timing none, hazard 0")
    assert " deadline" not in Task(evidence="tokens").described()
    assert BlockTask(Task(0.02), trials=5).described() == (
        "blocks of 5 trials, priors [0.1, 0.9], switch 0.05; cost 0.02; assumed by default: "
        f"deadline none, {rest.replace(' prior_b 0.5,', '')}"
    )
    assert ActiveTask.cheap_and_dear().described() == (
        "2 hidden states; choices A, B, paying 0 to 1; sources cheap (cost 0.002), dear (cost "
        "0.04); deadline 12; assumed by default: an even prior"
    )
    assert str(Task.actions) == "0 (choose A), 1 (choose B) or 2 (sample)"
    assert str(ActiveTask.cheap_and_dear().actions).endswith("2 (sample cheap) or 3 (sample dear)")
    row = "<p><b>a&lt;</b></p><table><tr><th>b</th><td>&amp;</td></tr></table>"
    assert notebook_html("a<", {"b": "&", "c": None}) == row
    assert notebook_html("a<", {"b": "&"}, ["<"]) == f"{row}<ul><li>&lt;</li></ul>"


def rendered(name, mode, options, actions, **task):
    env = gym.make(name, render_mode=mode, **task)
    env.reset(seed=0, options=options)
    for action in actions:
        env.step(action)
    return env.render()


def painted(*boxes):
    image = np.full((160, 320, 3), 255, np.uint8)
    for top, bottom, left, right, colour in boxes:
        image[top:bottom, left:right] = colour
    return image


@pytest.mark.parametrize(
    ("target", "stripe"), [("A", (154, 160, 0, 320, BLUE)), ("B", (0, 6, 0, 320, ORANGE))]
)
@pytest.mark.parametrize(
    ("deadline", "lefts", "width"), [(None, (16, 45, 74), 23), (16, (16, 34, 52), 14)]
)
def test_the_picture_has_a_bar_for_each_sum(target, stripe, deadline, lefts, width):
    options = {"target": target, "stimuli": [7, 0, 0]}  # weights of 0.9, -0.9 and -0.9
    image = rendered("HetEvidence-v0", "rgb_array", options, [2, 2, 2, 0], deadline=deadline)
    up, down = (
        (51, 80, lefts[0], lefts[0] + width, ORANGE),
        (80, 109, lefts[2], lefts[2] + width, BLUE),
    )
    np.testing.assert_array_equal(image, painted(up, down, (80, 81, 16, 304, BLACK), stripe))


def test_a_trial_as_a_line_of_text():
    options = {"target": "B", "stimuli": [7, 1]}
    lines = [
        rendered("HetEvidence-v0", "ansi", options, each, deadline=2)
        for each in ([], [2, 2, 0], [2] * 3)
    ]
    assert lines == [
        "samples 0 | stimuli none | evidence +0.00 log10\n",
        "samples 2 | stimuli 7 1 | evidence +0.20 log10 | chose A, target B\n",
        "samples 2 | stimuli 7 1 | evidence +0.20 log10 | chose nothing, target B\n",
    ]
    blocks = [rendered("HetEvidenceBlocks-v0", "ansi", None, [0] * n, trials=2) for n in range(3)]
    assert [each[:17] for each in blocks] == [f"trial {n} | samples" for n in (1, 2, 2)]


def test_an_active_trial_as_text_and_as_a_picture():
    sources = [
        {"name": n, "p": [[p, 1 - p], [1 - p, p]], "cost": 0} for n, p in (("x", 0.6), ("y", 0.75))
    ]
    task, options = ActiveTask([[3, 1], [1, 3]], sources, 4), {"target": "A", "stimuli": [1]}
    text, image = (
        rendered("HetEvidenceActive-v0", mode, options, [3, 1], task=task)
        for mode in ("ansi", "rgb_array")
    )
    assert text == "samples 1 | seen y:1 | expected pay A 1.5 B 2.5 | chose B, hidden state A\n"
    bars = (112, 144, 16, 131, GREY), (48, 144, 160, 275, BLUE)
    marks = (0, 6, 16, 131, GREEN), (144, 145, 16, 304, BLACK), (154, 160, 0, 80, ORANGE)
    np.testing.assert_array_equal(image, painted(*bars, *marks))


def test_an_active_tasks_outcomes_names_and_beliefs():
    sources = [
        {"name": "x", "p": [[1, 0, 0], [0.5, 0.5, 0]], "cost": 0},
        {"name": "y", "p": [[0.2, 0.8], [1, 0]], "cost": 0},
    ]
    task = ActiveTask([[1, 1], [0, 1]], sources, 3, prior=[0.25, 0.75])
    source, stimulus = np.array([[0, 0, 0, 0, 0, 1, 1, 1], [0, 1, 2, -1, 0.5, 0, 1, 2]])
    assert task.outcome_of(source.astype(int), stimulus).tolist() == [0, 1, -1, -1, -1, 3, 4, -1]
    assert task.beliefs([2, 0, 0, 1, 0]) == pytest.approx(np.array([0.05, 0.1875]) / 0.2375)
    assert task.can_happen([[0, 3, 0, 0, 0], [0, 1, 0, 0, 1]]).tolist() == [True, False]
    assert (
        task.is_right(np.array([1, 0, -1, 1]), np.array([0, 1, 1, -1])).tolist()
        == [True] + [False] * 3
    )
    assert (task.state_names, task.assumed) == (("0", "1"), [])
    assert task.observation_space() == gym.spaces.Box(0, 1, (5,))
    assert ActiveTask.options().state_names == ("A", "B", "C")
    assert ActiveTask.sure_option([0.6, 0.9]).state_names == ("A:0.6", "B:0.6", "A:0.9", "B:0.9")
    assert ActiveTask.items(2, [0, 0.25]).state_names == ("0/0", "0/.25", ".25/0", ".25/.25")
    assert ActiveTask.items(2, [0.501, 0.502]).state_names == ("0", "1", "2", "3")
    assert ActiveTask.options(3, 0.6).chances[1] == pytest.approx([0.2, 0.6, 0.2])
    assert ActiveTask.sure_option(pays=0.3).payoffs == ((1, 0, 0.3), (0, 1, 0.3))


def test_a_cue_places_each_number_between_the_conditions():
    costs = {
        name: {"cost": cost, "urgency": urgency, "deadline": deadline}
        for name, cost, urgency, deadline in (
            ("a", 0.01, 0, None),
            ("b", 0.02, 1, 8),
            ("c", 0.16, 4, 4),
        )
    }
    cues = Cues.of(costs, ["cost", "urgency", "deadline"])
    assert cues.table == pytest.approx(np.array([[0, 0, 0], [0.25, 0.25, 0.5], [1, 1, 1]]))
    assert cues.find({"cost": 0.04, "urgency": 3, "deadline": 16})[1] == pytest.approx(
        [0.5, 0.75, 0.25]
    )
    for outside, places in (
        ({"cost": 0.005}, [-0.25, 0, 0]),
        ({"urgency": 800, "deadline": 0}, [0, 100, 8]),
    ):
        with pytest.warns(UserWarning, match="outside the range"):
            assert cues.find(outside)[1] == pytest.approx(places)
    space, one_hot = cues.observation_space(), Cues.of(costs).observation_space()
    assert (space.low[8:].tolist(), space.high[8:].tolist()) == ([-100] * 3, [100] * 3)
    assert one_hot == gym.spaces.Box(0, 1, (11,))


def test_wrappers_state_the_range_of_what_they_add():
    def limits(wrapper, name):
        space = wrapper(gym.make(name)).observation_space
        return np.array([space.low, space.high])

    assert limits(SufficientState, "HetEvidence-v0") == pytest.approx(
        np.array([[-1e12, 0], [1e12, 200]])
    )
    assert limits(SufficientState, "HetEvidenceBlocks-v0")[:, 1:].tolist() == [[0, 0], [200, 1]]
    assert limits(SufficientState, "HetEvidenceActive-v0").tolist() == [[0] * 4, [1, 1, 1, 200]]
    added = limits(PreviousActionReward, "HetEvidence-v0")[:, 8:]
    assert added == pytest.approx(np.array([[0, 0, 0, -4e15], [1, 1, 1, 1e12]]))
    assert gym.make("HetEvidenceBlocks-v0").observation_space == gym.spaces.Box(0, 1, (10,))


@pytest.mark.parametrize("name", ["HetEvidence-v0", "HetEvidenceBlocks-v0"])
def test_a_vector_env_truncates_at_its_steps_and_no_sooner(name):
    env = gym.make_vec(name, num_envs=1, max_episode_steps=3, autoreset_mode="SameStep")
    env.reset(seed=0)
    assert [env.step(np.array([2]))[3].item() for _ in range(6)] == [False, False, True] * 2


def test_a_given_target_has_any_usual_spelling_and_a_stimulus_must_be_possible():
    env = gym.make("HetEvidence-v0")
    for spelling, target in ((0, 0), ("A", 0), ("a", 0), (1, 1), ("B", 1), ("b", 1)):
        for seed in range(8):
            env.reset(seed=seed, options={"target": spelling})
            assert env.step(0)[4]["target"] == target
    with pytest.raises(InputError, match=r"stimuli\[1\] is 8,"):
        env.reset(options={"stimuli": [0, 8, 9]})
    with pytest.raises(InputError, match=r"stimuli\[0\] must be a number from 0"):
        gym.make("HetEvidenceActive-v0").reset(options={"target": 0, "stimuli": [-1]})


def test_a_prior_switches_to_each_other_one_alike():
    task = BlockTask(priors=[0.1, 0.5, 0.9], switch=0.4)
    moved = task.moved(np.random.default_rng(0), np.ones(20_000, int))
    assert np.bincount(moved) / 20_000 == pytest.approx([0.2, 0.6, 0.2], abs=0.015)


def test_cues_are_stored_with_the_one_condition_that_is_played():
    for only in (None, "b"):
        cues = Cues.of({"a": Task(), "b": Task(cost=1)}, only=only)
        assert Cues.of(**cues.to_dict()) == cues


def test_in_a_block_the_sufficient_state_sums_one_trial_and_then_starts_again():
    env = SufficientState(gym.make("HetEvidenceBlocks-v0", evidence=BEADS))
    env.reset(seed=0)
    seen = np.array([env.step(action)[0][:2] for action in (2, 0)])
    assert np.abs(seen) == pytest.approx(np.array([[np.log10(7 / 3), 0.1], [0, 0]]))
