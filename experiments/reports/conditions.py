"""Every analysis of one condition, combined over its seeds."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from hetevidence_gym.dynamics import SAMPLE_CAP
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.intervals import across_seeds
from hetevidence_gym.experiments.evaluation.play import play_batched
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.results import Result
from hetevidence_gym.experiments.trials.table import Trials, as_trials
from hetevidence_gym.task import Task

Tables = dict[str, pd.DataFrame]
_MOST_STEPS_SHOWN = 40
_REPLAYED_DECISIONS = 30_000
_MOST_OPTIMAL_TRIALS = 100_000

# The columns that identify a row, and the one that its interval belongs to.
_OVER_SEEDS = {
    "evidence_at_decision": (["samples"], "evidence_log10"),
    "bound_by_step": (["step"], "bound_log10"),
    "verdict": (["effect", "measure"], "size_log10"),
    "sampling_probability": (["step", "evidence_log10"], "p_sample"),
    "accuracy_by_evidence": (["abs_evidence_log10"], "accuracy"),
    "psychometric": (["evidence_log10"], "p_choose_b"),
    "decision_times": (["samples"], "share"),
    "stimulus_weights": (["stimulus"], "weight_log10"),
    "position_weights": (["samples", "position"], "relative_weight"),
    "regret_map": (["step", "evidence_log10"], "regret"),
    "learning_curve": (["share_of_training"], "mean_return"),
    "linear_readout": (["network", "quantity"], "r2"),
    "critic_values": (["evidence_log10"], "value"),
    "causal_push": (["axis", "push"], "change_in_p_stop"),
}
# In these a missing row means 0, not unknown.
_SHARES = ("decision_times", "regret_map")
_PROBABILITIES = ("p_sample", "accuracy", "p_choose_b", "share")


@dataclass(frozen=True)
class Condition:
    name: str
    decider: str
    task: Task
    optimal_value: float
    seeds: int
    tables: Tables


def analyse(name: str, results: list[Result]) -> Condition:
    task = results[0].task
    last = min(task.deadline or 12, _MOST_STEPS_SHOWN)
    each = [_analyse_one(result) for result in results]
    seeds = [result.record["score"].get("seed") for result in results]

    def by_seed(analysis: str) -> pd.DataFrame:
        return pd.concat(one[analysis].assign(seed=s) for one, s in zip(each, seeds, strict=True))

    tables = {"calls": by_seed("verdict")}
    if len(results) > 1:
        tables["bound_by_seed"] = by_seed("bound_by_step")
    for analysis, (keys, value) in _OVER_SEEDS.items():
        if found := [one[analysis] for one in each if len(one.get(analysis, ()))]:
            if analysis in _SHARES:
                rows = pd.concat(found)[keys].drop_duplicates()
                found = [rows.merge(table, how="left").fillna(0) for table in found]
            tables[analysis] = table = across_seeds(found, keys, value)
            if value in _PROBABILITIES:
                table[["low", "high"]] = table[["low", "high"]].clip(0, 1)
    if "principal_components" in each[0]:  # components of different networks do not line up
        tables["principal_components"] = each[0]["principal_components"]
    constant = pd.concat([one["constant_curve"] for one in each])
    # The regressions' bias depends on the number of trials, so the optimum plays as many.
    count = min(results[0].record["score"]["trial_count"], _MOST_OPTIMAL_TRIALS)
    ideal = play_batched(solution_of(task).policy, task, count, 0, True, (), SAMPLE_CAP)
    tables |= {
        "optimal_stimulus_weights": analyses.stimulus_weights(ideal, task),
        "optimal_position_weights": analyses.position_weights(ideal, task),
        "constant_curve": constant.groupby("samples").mean().reset_index(),
        "optimal_curve": analyses.expected_evidence_at_decision(solution_of(task).policy),
        "optimal_bound": analyses.optimal_bound(task, last),
        "references": analyses.reference_table(task),
    }
    optimum = solution_of(task).value
    return Condition(name, results[0].record["name"], task, optimum, len(results), tables)


def _analyse_one(result: Result) -> Tables:
    task = result.task
    trials = as_trials(result.trial_table(), task)
    plain = (
        analyses.evidence_at_decision,
        analyses.verdict,
        analyses.sampling_probability,
        analyses.accuracy_by_evidence,
        analyses.psychometric,
        analyses.decision_times,
        analyses.stimulus_weights,
        analyses.position_weights,
        analyses.regret_map,
    )
    tables = {analysis.__name__: analysis(trials, task) for analysis in plain}
    last = min(last_free_step(task) if task.deadline else 12, _MOST_STEPS_SHOWN)
    tables["bound_by_step"] = analyses.bound_by_step(trials, task, last)
    constant = analyses.fit_constant_bound(trials, task)
    tables["constant_curve"] = analyses.expected_evidence_at_decision(constant)
    return tables | (_analyse_network(result, trials) if result.has_agent else {})


def _analyse_network(result: Result, trials: Trials) -> Tables:
    from hetevidence_gym.agents import RecurrentA2C, load_agent
    from hetevidence_gym.agents.threads import one_thread
    from hetevidence_gym.env import HetEvidenceEnv

    task, agent = result.task, load_agent(result.folder)
    env = HetEvidenceEnv(**task.to_dict())
    untrained = RecurrentA2C("GruPolicy", env, seed=agent.seed or 0, **asdict(agent.settings))
    some = trials.select(np.arange(len(next(trials.blocks(_REPLAYED_DECISIONS))) or 1))
    with one_thread():
        steps = analyses.replay(agent, some, task)
        readouts = [
            analyses.linear_readout(table).assign(network=name)
            for name, table in (
                ("trained", steps),
                ("untrained", analyses.replay(untrained, some, task)),
            )
        ]
        tables = {
            "principal_components": analyses.principal_components(steps, task),
            "linear_readout": pd.concat(readouts, ignore_index=True),
            "critic_values": analyses.critic_values(steps, task),
            "causal_push": analyses.causal_push(agent, steps, task),
        }
    if agent.learning_curve:
        tables["learning_curve"] = analyses.learning_curve(pd.DataFrame(agent.learning_curve))
    return tables
