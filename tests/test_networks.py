"""Other cells, noise, anyone's network in the analyses, dynamics, lesions and checkpoints."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sb3_contrib import RecurrentPPO

from hetevidence_gym import SAMPLE, InputError, Task
from hetevidence_gym.agents import Cell, GruPolicy, HetEvidenceVecEnv, RecurrentA2C, load_agent
from hetevidence_gym.agents.general_rollout import GeneralRollout
from hetevidence_gym.experiments import analyses, evaluate, fit, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.figures import draw_checkpoint_bounds
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.normative import BoundRule, FixedSamples
from hetevidence_gym.wrappers import PreviousActionReward, SufficientState

pytestmark = pytest.mark.usefixtures("brief_fits")

TASK = Task(cost=0.03, deadline=6)


def network(env=None, **settings):
    env = gym.make("HetEvidence-v0", task=TASK) if env is None else env
    return RecurrentA2C("GruPolicy", env, **{"seed": 0, "hidden_size": 16} | settings)


class ByPredict:
    """Hides the fast path."""

    def __init__(self, agent):
        self.predict = agent.predict


@pytest.mark.parametrize(
    "settings", [{"cell": "lstm"}, {"cell": "rnn"}, {"recurrent_noise": 0.1, "test_noise": 0.3}]
)
def test_other_networks_learn_are_stored_and_play_as_they_predict(settings, tmp_path):
    model = network(episodes=150_000, **settings).learn()
    assert model.uses_native_env
    model.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent")
    fast, slow = (evaluate(each, TASK, 20_000) for each in (loaded, ByPredict(loaded)))
    assert fast.regret == pytest.approx(
        slow.regret, abs=4 * np.hypot(fast.regret_se, slow.regret_se)
    )
    assert fast.mean_samples == pytest.approx(slow.mean_samples, rel=0.03)
    without_noise = RecurrentA2C.load(tmp_path / "agent", test_noise=0)
    noisy, quiet = (evaluate(m, TASK, 20_000, greedy=True).regret for m in (loaded, without_noise))
    assert quiet < 0.012
    assert (noisy > 1.5 * quiet) == ("test_noise" in settings)


def test_the_general_path_learns_under_the_noise_that_it_acted_under():
    env = HetEvidenceVecEnv(1, task=TASK)
    model, acted = network(env, cell="lstm", recurrent_noise=0.5), []
    model.policy.action_net.register_forward_hook(lambda _, __, output: acted.append(output))
    batch = GeneralRollout(env, model.policy, np.random.default_rng(0)).collect(1, lambda _: True)
    torch.testing.assert_close(batch.logits[batch.node].detach(), torch.cat(acted[:-1]))


@pytest.fixture(scope="module")
def trials():
    return evaluate(BoundRule(TASK, 1.0, 0.2), TASK, 40).trials


@pytest.mark.parametrize("policy", ["MlpLstmPolicy", GruPolicy])
def test_replay_of_recurrent_ppo_behind_a_wrapper_is_what_predict_does(policy, trials):
    wrappers = [PreviousActionReward]
    model = RecurrentPPO(policy, HetEvidenceVecEnv(2, wrappers, task=TASK), seed=0)
    steps = analyses.replay(model, trials, TASK, wrappers=wrappers)
    longest = trials.loc[trials["samples"].idxmax()]
    own, state = steps[steps["trial"] == longest["trial"]], None
    after_a_sample = [0, 0, 1, -0.03]
    seen = [
        np.zeros(12),
        *([*np.eye(8)[int(k)], *after_a_sample] for k in longest["stimuli"].split()),
    ]
    for observation, (_, row) in zip(seen, own.iterrows(), strict=True):
        action, state = model.predict(np.float32(observation), state, deterministic=True)
        assert row.filter(regex=r"^h\d").to_numpy() == pytest.approx(state[0].ravel(), abs=1e-5)
        assert row[["p_a", "p_b", "p_sample"]].argmax() == action
    assert steps["value"].notna().all()
    assert len(analyses.causal_push(model, steps, TASK)) == 20
    with pytest.raises(InputError, match="wrappers="):
        analyses.replay(model, trials, TASK)


def test_replay_takes_any_decider_that_returns_its_state(trials):
    steps = analyses.replay(BoundRule(TASK, 1.0), trials[:3], TASK)
    assert steps["h1"].tolist() == pytest.approx(steps["evidence_log10"].tolist(), abs=1e-6)
    assert (steps["h0"] == steps["step"]).all()

    class Echo:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full(len(observation), SAMPLE), {"seen": torch.tensor(observation)[None]}

    echoed = analyses.replay(Echo(), trials, TASK, wrappers=[SufficientState])
    assert echoed["h0"].tolist() == pytest.approx(echoed["evidence_log10"].tolist(), abs=1e-6)


@pytest.mark.parametrize("evidence", ["shapes", "gaussian"])
def test_dynamics_of_a_hand_built_leaky_integrator(evidence):
    task, rotation = Task(deadline=12, evidence=evidence), np.linalg.qr(np.eye(3) + np.tri(3))[0]
    kept = rotation @ np.diag([0.97, 0.5, -0.2]) @ rotation.T

    class Leaky:
        """Adds up the weights along its slow direction, and their sizes along a fast one."""

        def step(self, states, observations):
            weight = task.tracker().advance(np.zeros((len(observations), 2)), observations)[:, 1]
            weight = weight * observations.any(axis=1)
            return states @ kept + np.column_stack([2 * weight, weight**2, 0 * weight]) @ rotation.T

        def predict(self, observation, state=None, episode_start=None):
            return None, self.step(
                np.zeros((len(observation), 3)) if state is None else state, observation
            )

    steps = analyses.replay(Leaky(), evaluate(FixedSamples(task, 4), task, 1_000).trials, task)
    points = analyses.slow_points(Leaky().step, steps, task)
    assert analyses.jacobians(Leaky().step, points, task)[0] == pytest.approx(kept)
    assert points["time_constant_samples"].to_numpy() == pytest.approx(-1 / np.log(0.97))
    assert points["next_eigenvalue"].to_numpy() == pytest.approx(0.5)
    assert points["drift_log10"].to_numpy() == pytest.approx(
        -0.03 * points["evidence_log10"], abs=0.003
    )
    direction = points.filter(regex=r"^r\d").to_numpy()
    assert direction / np.linalg.norm(direction[0]) == pytest.approx(
        np.tile(rotation[:, 0], (9, 1))
    )
    moves = analyses.stimulus_moves(Leaky().step, points, task)
    assert moves["move_log10"].to_numpy() == pytest.approx(moves["true_log10"], rel=0.06, abs=1e-9)


def test_jacobians_equal_autograd(trials):
    model = network(cell="lstm", hidden_size=3)
    steps, cell = analyses.replay(model, trials, TASK)[5:6], Cell(model).module
    shares = torch.tensor(TASK.source.p_a + TASK.source.p_b).float() / 2

    def averaged(state):
        _, after = cell(
            torch.eye(8)[None], tuple(p.expand(1, 8, 3).contiguous() for p in state.chunk(2))
        )
        return shares @ torch.cat(after, dim=-1)[0]

    state = torch.tensor(steps.filter(regex=r"^[hc]\d").to_numpy()[0])
    expected = torch.autograd.functional.jacobian(averaged, state).numpy()
    assert analyses.jacobians(model, steps, TASK)[0] == pytest.approx(expected, abs=1e-4)


def test_a_lesion_costs_what_the_unit_carried(trials):
    model = network(hidden_size=4, episodes=60_000).learn()
    with torch.no_grad():  # nothing reads unit 0 now
        for name, weight in model.policy.named_parameters():
            if "weight_hh" in name or "net.0.weight" in name:
                weight[:, 0] = 0
    steps = analyses.replay(model, trials, TASK)
    table = analyses.unit_lesions(model, steps, TASK, [0, [0, 1, 2, 3]])
    assert table["added_regret"][0] == 0
    assert table["regret"][1] > 0.3  # it chooses blind
    half = 1.96 * 2**0.5 * evaluate(model, TASK, 2_000).regret_se
    assert table.loc[0, ["low", "high"]].tolist() == pytest.approx([-half, half], rel=1e-3)


@pytest.mark.slow
def test_checkpoints_leave_training_alone_and_reach_the_report(tmp_path):
    flags = [
        "train",
        "--deadline",
        "4",
        "--steps",
        "60000",
        "--trials",
        "500",
        "--set",
        "hidden_size=4",
    ]
    for name, count in (("plain", "0"), ("kept", "3")):
        assert main([*flags, "--out", str(tmp_path / name), "--checkpoints", count]) == 0
    weights = {(tmp_path / name / "weights.safetensors").read_bytes() for name in ("plain", "kept")}
    assert len(weights) == 1
    table = pd.read_csv(tmp_path / "kept/checkpoints.csv").drop_duplicates("checkpoint")
    assert table["regret"].iloc[0] > table["regret"].iloc[2]
    first = load_agent(tmp_path / "kept/checkpoint-001.zip")
    assert evaluate(first, first.task, 10_000).regret == pytest.approx(table["regret"].iloc[0])
    assert "The bound as training goes" in report(tmp_path / "kept").read_text("utf-8")
    for name in ("checkpoint_regret", "checkpoint_bounds"):
        assert "$" not in (tmp_path / f"kept/figures/{name}.svg").read_text("utf-8")  # raw math


def test_checkpoints_are_drawn_when_no_bound_is_identified():
    table = pd.DataFrame({"episodes": [2_000, 3_000], "step": 1})
    table[["bound_log10", "low", "high"]] = np.nan
    draw_checkpoint_bounds(ax := Figure().subplots(), table)
    ax.figure.draw_without_rendering()
    assert 0 < ax.get_xlim()[0] < 2_000 < 3_000 < ax.get_xlim()[1]


class Superstitious(BoundRule):
    """Also stops whenever it has just seen the same stimulus twice running."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        own, before = state or (None, 0 * observation)
        action, own = super().predict(observation, own, episode_start)
        repeats = (observation * before).any(axis=1)
        return np.where(repeats, own[:, 1] > 0, action), (own, observation.copy())


@pytest.mark.parametrize("quirk", [True, False])
@pytest.mark.slow
def test_the_small_gru_gains_only_where_the_models_miss_something(quirk, tmp_path):
    values = {"bound_log10": 1.2, "softness_log10": 0.2}
    subject = Superstitious(TASK, **values) if quirk else Observer(TASK, **values)
    found = fit(
        evaluate(subject, TASK, 1_000).trials, TASK, models=["constant", "gru"], flaws=False
    )
    assert (found.yardstick["low"][0] > 0) == quirk
    assert found.best_model == "constant"
    assert np.isnan(found.models.set_index("model")["log_likelihood"]["gru"])
    if quirk:
        found.save(tmp_path / "fit")
        assert "so the model misses something" in report(tmp_path / "fit").read_text("utf-8")


def test_a_state_that_grows_is_replayed_whole():
    class Remembers:
        """As a transformer's cache does, with time as its first axis."""

        def predict(self, observation, state=None, episode_start=None):
            latest = 1.0 + observation.argmax(axis=1)[None]
            return None, latest if state is None else np.vstack([state, latest])

    stimuli = np.random.default_rng(0).integers(8, size=(2, 20))
    table = pd.DataFrame({"stimuli": [" ".join(map(str, each)) for each in stimuli]})
    steps = analyses.replay(Remembers(), table.assign(samples=[20, 3], choice="A"), Task())
    for row in steps.itertuples():
        state = steps.filter(regex=r"^h\d").loc[row.Index].dropna()
        assert state.tolist() == [1, *(1 + stimuli[row.trial - 1, : row.step])]
