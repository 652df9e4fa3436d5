"""The suite, `score` for anyone's agent, and data for imitation."""

import json
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from hetevidence_gym import ActiveTask, BlockTask, Cues, InputError, Task, suite
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments import Scores, analyses, demonstrations, evaluate, score
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.play import native_vector_env, wrapped
from hetevidence_gym.experiments.training.suite.entrants import Blind, foil, optimal, with_frames
from hetevidence_gym.experiments.training.suite.runs import ends_of_the_scale, on_the_scale
from hetevidence_gym.experiments.training.suite.score import STANDARD
from hetevidence_gym.experiments.training.suite.scores import stored_baselines
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.wrappers import SufficientState

EVERY_ENV = suite.ENVS | suite.EXTRA_ENVS
FOILS = stored_baselines().query("agent == 'foil'").groupby("env")["score"].mean()


def earned(env_id, policy, episodes):
    """By the env's own rewards: (the mean a trial, its error)."""
    env = gym.make_vec(env_id, episodes)
    observation, _ = env.reset(seed=0)
    running, rewards, state = np.ones(episodes, bool), np.zeros(episodes), None
    begins = over = ~running
    while running.any():
        action, state = policy.predict(observation, state=state, episode_start=begins)
        begins = over
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards += reward * running / env.task.trials_per_episode
        running &= ~(over := terminated | truncated)
    return rewards.mean(), rewards.std() / episodes**0.5


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(env, marks=[pytest.mark.slow] * (env.level != "easy"), id=name)
        for name, env in EVERY_ENV.items()
    ],
)
def test_the_optimum_the_foil_and_a_blind_policy_score_what_is_stated_by_the_envs_own_rewards(env):
    low, high = ends_of_the_scale(env.task)
    for make_agent, stated in ((Blind, 0), (foil, FOILS[env.name]), (optimal, 1)):
        policy = make_agent(gym.make(env.id), 0)
        found, error = on_the_scale(
            evaluate(policy, env.task, 2_000 + 200 * env.task.trials_per_episode)
        )
        assert found == pytest.approx(stated, abs=4.5 * error + 1e-3)
        mean, error = earned(env.id, policy, 2_000)
        assert mean == pytest.approx(low + stated * (high - low), abs=4.5 * error + 0.005)


def test_the_foil_with_no_clock_is_the_best_of_its_closed_form():
    task, guess = suite.ENVS["timing-4"].task, np.linspace(0, 1, 1_001)[:, None]
    clue, step = task.source.p_a[0], np.arange(5)
    waiting = ((1 - guess) * (1 - clue)) ** step
    value = (waiting * (guess / 2 + (1 - guess) * clue * (step < 4))).sum(axis=1).max()
    assert FOILS["timing-4"] == pytest.approx((value - 0.5) / 0.25, abs=0.03)


def test_a_version_never_changes_its_task():
    tasks = {env.id: env.arguments for env in EVERY_ENV.values()}
    assert fingerprint(tasks)[:12] == "1ca07982bd76"


def test_the_stored_scores_show_that_the_suite_tests_what_it_names():
    larger = [name for name, env in EVERY_ENV.items() if env.level not in ("easy", "medium")]
    assert FOILS[larger].max() < 0.75
    runs = stored_baselines().dropna(subset="budget")
    assert runs.groupby(["budget", "agent"])["env"].nunique().tolist() == [len(suite.ENVS)] * 10
    means = runs[runs["budget"] == STANDARD["steps"]].groupby("agent")["score"].mean()
    assert means["no-memory"] < means["four-frames"] < means["gru"] - 0.1
    assert means.max() < 0.8


def test_the_frames_baseline_holds_exactly_the_last_observations():
    model = with_frames(gym.make("HetEvidenceSuite/tracking-3-v0"), 0, 3_000, frames=4)
    table = pd.DataFrame([{"stimuli": "0 1 1 0 0 1", "samples": 6, "choice": "C"}])
    state = analyses.replay(model, table, model.task).filter(regex=r"^h\d").to_numpy()
    assert state[-1].reshape(4, 3).tolist() == np.eye(3)[[1, 0, 0, 1]].tolist()


def stacked(env):
    return gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(env, 3))


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_frames_are_stacked_on_the_native_env_as_gymnasium_stacks_them(padding):
    task = Cues({"a": Task(deadline=3), "b": Task(0.1)})
    wrappers = [partial(gym.wrappers.FrameStackObservation, stack_size=3, padding_type=padding)]
    wrappers.append(gym.wrappers.FlattenObservation)
    native, scalar = native_vector_env(task, wrappers, 1), wrapped(HetEvidenceEnv(task), wrappers)
    assert native.single_observation_space == scalar.observation_space
    for seed in range(5):
        assert np.array_equal(native.reset(seed=seed)[0][0], scalar.reset(seed=seed)[0])
        for action in (2, 2, 2, 0):
            assert np.array_equal(native.step(np.array([action]))[0][0], scalar.step(action)[0])
    assert native_vector_env(task, [gym.Wrapper], 1) is None


@pytest.mark.parametrize("own", [[], [gym.Wrapper]])
def test_steps_are_counted_in_every_env_and_one_made_from_the_id_has_the_wrappers(own, tmp_path):
    def make_agent(env, seed, steps):
        envs = gym.make_vec(env.spec.id, 10)
        assert envs.reset(seed=0)[0].shape == (10, 9) == (10, *env.observation_space.shape)
        for _ in range(steps // 5):
            envs.step(np.full(10, 2))
        env.reset()
        env.step(0)
        return lambda frames: int(frames[8]) if frames[:3].any() or frames[6::2].any() else 2

    options = {"only": "timing-4", "steps": 500, "seeds": 1, "workers": 1}
    scores = score(make_agent, tmp_path, wrappers=[stacked, *own], **options)
    (run,) = scores.runs.itertuples()
    assert (run.steps, run.budget) == (841, 500)  # every sixth step of a vector env is a reset
    # It looks at three samples, whatever the deadline is.
    assert (run.score, run.longer) == pytest.approx(
        2 - 2 * 0.5 ** (3 / np.array([4, 32])), abs=0.05
    )
    assert scores.curves["score"].median() < -1  # it always timed out
    assert "took up to 1.7 times its budget" in (tmp_path / "report.html").read_text("utf-8")


def test_the_verdict_ranks_an_agent_and_says_where_it_is_weak():
    verdict = score("foil", only=["delay-2", "delay-32"], quick=True, workers=1).verdict
    assert "with 200,000 steps" in verdict[0]
    assert verdict[1].endswith("on delay (up to size 2).")
    assert verdict[2].endswith("on delay (first at size 32).")


def test_its_envs_need_no_torch():
    code = (
        "import sys, gymnasium; from hetevidence_gym import suite; "
        "[gymnasium.make(env.id).reset() for env in suite.ENVS.values()]; "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


AGENT = """
import sys
from pathlib import Path

def make_agent(env, seed):
    ability = env.spec.name.split("-")[0]
    print("training")
    with open(Path(__file__).with_name("calls"), "a") as calls:
        calls.write(ability + " ")
    if ability == "timing":
        raise KeyError("no such layer")
    if ability == "learning":
        sys.exit(3)

    def act(state):
        while ability == "delay":
            pass
        if ability == "forgetting":
            return 7
        return int(state[0] > 0) if state[1] > 0 else 2

    return act
"""


@pytest.mark.slow
def test_an_agent_that_crashes_hangs_or_cheats_keeps_its_other_scores(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "fragile_agent.py").write_text(AGENT)
    only = "integrating-4,timing-easy,delay-2,forgetting-4,learning-4"
    command = ["score", f"{file}:make_agent", "--out", str(out := tmp_path / "out"), "--only", only]
    command += [
        "--seeds",
        "1",
        "--trials",
        "2000",
        "--wrapper",
        "SufficientState",
        "--patience",
        "1",
    ]
    command += ["--name", "<b>mine", "--json", "--workers", "1"]
    assert main(command) == 1
    printed = capsys.readouterr()
    for line in (
        "timing-easy with seed 0: KeyError: 'no such layer'",
        "delay-2 with seed 0: TimeoutError: the agent hung",
        "forgetting-4 with seed 0: InputError: action must be",
        "learning-4 with seed 0: RuntimeError: the agent called exit(3)",
    ):
        assert f"<b>mine has no score on {line}" in printed.err
    (own,) = (result := json.loads(printed.out))["scores"]
    two_ahead = 0.85**2 / (0.85**2 + 0.15**2)  # the optimum's accuracy, by the gambler's ruin
    best = two_ahead - 0.03 * 2 * (2 * two_ahead - 1) / 0.7
    assert own["score"] == pytest.approx((0.85 - 0.03 - 0.5) / (best - 0.5))
    overall = result["overall"][0]
    assert (overall["score"], overall["envs"], overall["failed"]) == (own["score"], 1, 4)

    file.write_text(AGENT.replace("ability ==", "'mended' =="))
    del sys.modules["fragile_agent"]
    (tmp_path / "calls").unlink()
    assert main(command) == 0
    assert "kept as '<b>mine (earlier 1)'" in capsys.readouterr().err
    assert len((tmp_path / "calls").read_text().split()) == 5

    both = score(
        lambda env, seed: lambda _: 0, out, name="lazy", only="timing-easy", trials=100, workers=1
    )
    counts = both.table.groupby("agent").size().to_dict()
    assert counts == {"<b>mine": 5, "<b>mine (earlier 1)": 1, "lazy": 1}
    assert both.table.set_index("agent")["score"]["lazy"] == pytest.approx(0)
    assert Scores.load(out, first="lazy").runs.equals(both.runs)
    page = (out / "report.html").read_text("utf-8")
    assert "<b>mine" not in page
    assert "&lt;b&gt;mine" in page


QUICK = {"only": "timing-easy", "seeds": 1, "trials": 200, "workers": 1}


def test_a_run_is_reused_only_for_the_same_agent(tmp_path, capsys):
    def counting(env, seed, n):
        return lambda state: int(state[0] > 0) if state[1] * 10 > n - 0.5 else 2

    def flipped(env, sign):
        return gym.wrappers.TransformObservation(env, lambda state: state * [sign, 1], None)

    def scored(n, sign):
        wrappers = [SufficientState, partial(flipped, sign=sign)]
        table = score(partial(counting, n=n), tmp_path, name="a", wrappers=wrappers, **QUICK).table
        assert table["agent"][0] == "a"
        return table["score"][0], "0 to do" in capsys.readouterr().err

    (blindly, _), (well, _), (contrary, _) = scored(0, 1), scored(5, 1), scored(5, -1)
    assert contrary < -0.5 < blindly < 0.5 < well
    assert scored(5, 1) == (well, True)


SCRIPT = """
from hetevidence_gym.experiments.training.suite.identity import identity_of
class Agent:
    def __call__(self, observation):
        return SIDE
SIDE = 0
def make(env, seed):
    from helpers import inner
    return Agent()
print(identity_of(make))
"""


def test_an_agent_is_known_again_in_a_new_process_until_anything_that_it_uses_changes(tmp_path):
    def identity(script=SCRIPT, helper="size = 1"):
        (tmp_path / "helpers").mkdir(exist_ok=True)
        (tmp_path / "helpers/inner.py").write_text("from . import deep")
        (tmp_path / "helpers/deep.py").write_text(helper)
        (tmp_path / "script.py").write_text(script)
        return subprocess.check_output([sys.executable, tmp_path / "script.py"])

    first = identity()
    assert identity(SCRIPT + "# a remark") == first
    assert identity(helper="size = 2") != first != identity(SCRIPT.replace("= 0", "= 1"))


@pytest.mark.slow
def test_agents_on_different_envs_share_a_page_and_keep_their_own_means(tmp_path):
    score("optimal", tmp_path, **QUICK | {"only": ["timing-4", "timing-32"]})
    for path in tmp_path.glob("*/failures.csv"):
        path.write_text("")
    score(lambda env, seed: lambda _: 0, tmp_path, name="A", **QUICK | {"only": "timing-hard"})
    means = score("optimal", tmp_path, **QUICK).overall.set_index("agent")
    assert means.loc["optimal", ["score", "envs"]].tolist() == pytest.approx([1, 3])
    assert means.loc["A", "score"] == pytest.approx(0)
    assert "compare them env by env" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere:agent"], "cannot load nowhere:agent"),
        (["math:pi"], "function of"),
        (["dqn"], "unknown agent"),
        (["blind", "--only", "timming"], "timming"),
        (["blind", "--seeds", "0"], "seeds"),
    ],
)
def test_bad_input(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["score", *arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        score("blind", tmp_path)


def test_demonstrations_hold_bayes_rule_and_the_known_bound(tmp_path):
    task = Task(evidence={"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}, cost=0.02)
    data = demonstrations(task, 300)
    lead = (data.observations @ [-1, 1]).cumsum(axis=1)[data.mask]
    p_b = 1 / (1 + (3 / 7) ** lead)
    assert data.beliefs[data.mask] == pytest.approx(np.column_stack([1 - p_b, p_b]), abs=1e-6)
    assert data.action_values[data.mask][:, :2] == pytest.approx(data.beliefs[data.mask], abs=1e-6)

    def value_of(bound):  # by the gambler's ruin
        right = 1 / (1 + (3 / 7) ** bound)
        return right - 0.02 * bound * (2 * right - 1) / 0.4

    best = max(range(1, 9), key=value_of)
    assert data.values[:, 0] == pytest.approx(value_of(best), abs=1e-6)
    assert (data.optimal_actions[data.mask] == np.where(abs(lead) < best, 2, lead > 0)).all()

    hasty = demonstrations(task, 50, agent=lambda _: 0, wrappers=[SufficientState])
    assert (hasty.actions.max(), hasty.optimal_actions.min()) == (0, 2)
    command = ["demonstrations", "--trials", "20", "--out", str(tmp_path / "a.npz")]
    assert (main(command), main(command)) == (0, 2)
    assert np.load(tmp_path / "a.npz")["observations"].shape[::2] == (20, 8)


@pytest.mark.parametrize("task", [ActiveTask.options(3), suite.EXTRA_ENVS["learning-easy"].task])
def test_demonstrations_of_other_tasks_pick_what_the_optimum_plays(task):
    data = demonstrations(task, 200)
    taken = np.take_along_axis(data.action_values, data.actions[..., None], -1)[..., 0]
    assert len(data.mask) == 200 / task.trials_per_episode
    assert taken == pytest.approx(data.values, abs=1e-6)
    assert data.beliefs.sum(axis=-1) == pytest.approx(1.0 * data.mask, abs=1e-6)


@pytest.mark.parametrize(
    "task",
    [
        Task(min_samples=3),
        Task(min_samples=2, deadline=4, at_deadline="blank", cost=0),
        BlockTask.from_dict({"priors": [0.2, 0.8], "switch": 0, "trials": 2, "min_samples": 2}),
    ],
)
def test_no_label_is_an_action_that_the_env_masks(task):
    data = demonstrations(task, 200)
    assert (data.optimal_actions[:, :2] == 2).all()
    assert (data.optimal_actions == data.actions)[data.mask].mean() > 0.9


def test_too_many_demonstrations_are_refused_before_they_are_played():
    rows = []

    class Slow:
        def predict(self, observation, state=None, **_):
            rows.append(len(observation))
            return np.zeros(len(observation), int), None

    with pytest.raises(InputError, match="the limit is 500,000,000"):
        demonstrations(Task(min_samples=50), 2_000_000, agent=Slow())
    assert sum(rows) < 100_000
