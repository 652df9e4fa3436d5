"""The entries of `catalogue` that are about the inside of a network."""

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.evaluation.results import CHECKPOINTS
from hetevidence_gym.experiments.reports.measures import (
    OPTIMAL_BOUND,
    Decider,
    MeanOverSeeds,
    Measure,
    of_network,
)
from hetevidence_gym.experiments.reports.panels import Panel

NETWORK = "Inside the network"


def _readout(each: Decider) -> pd.DataFrame:
    steps = {"trained": each.steps, "untrained": each.untrained_steps}
    tables = [analyses.linear_readout(table).assign(network=name) for name, table in steps.items()]
    return pd.concat(tables, ignore_index=True)


READOUT = Measure(
    "linear_readout", _readout, MeanOverSeeds(["network", "quantity"], "r2"), of_network
)
PUSH = Measure(
    "causal_push",
    lambda each: analyses.causal_push(each.agent, each.steps, each.task),
    MeanOverSeeds(["axis", "push"], "change_in_p_stop"),
    of_network,
)
# The components of different networks do not line up, so only the first seed's are drawn.
_COMPONENTS = Measure(
    "principal_components",
    lambda each: analyses.principal_components(each.steps, each.task),
    applies=of_network,
)

_CHECKPOINTS = Measure(
    "checkpoints",
    lambda each: each.result.table(CHECKPOINTS),
    MeanOverSeeds(["checkpoint", "step"], "bound_log10"),
    lambda seeds: CHECKPOINTS in seeds[0].result.record["sha256"],
)


def _slow_points(each: Decider) -> pd.DataFrame:
    try:
        return analyses.slow_points(each.agent, each.steps, each.task)
    except InputError:  # it hardly samples
        return pd.DataFrame()


def _stimulus_moves(each: Decider) -> pd.DataFrame:
    points = each.table(_slow_points)
    return analyses.stimulus_moves(each.agent, points, each.task) if len(points) else points


NETWORK_PANELS = [
    Panel(
        "learning_curve",
        NETWORK,
        "Learning",
        "Mean return while training, exploration included, against the most that any policy earns.",
        figures.draw_learning_curve,
        (
            Measure(
                "learning_curve",
                lambda each: analyses.learning_curve(pd.DataFrame(each.agent.learning_curve)),
                MeanOverSeeds(["share_of_training"], "mean_return"),
                lambda seeds: of_network(seeds) and bool(seeds[0].agent.learning_curve),
            ),
        ),
        lambda condition: {"optimal_value": condition.optimal_value},
    ),
    Panel(
        "components_by_evidence",
        NETWORK,
        "Hidden state, coloured by evidence",
        "Each point is the mean state at one step and sum, on the first two principal components "
        "of the first seed's network. A smooth run of colour means that the state tracks the sum.",
        figures.draw_principal_components,
        (_COMPONENTS,),
    ),
    Panel(
        "components_by_time",
        NETWORK,
        "Hidden state, coloured by time",
        "The same points. Bands of colour mean that the state also tracks the samples taken.",
        figures.draw_principal_components,
        (_COMPONENTS,),
        lambda _: {"colour": "step"},
    ),
    Panel(
        "linear_readout",
        NETWORK,
        "What can be read from the state",
        "A linear read-out, scored on trials that it was not fitted to. Random weights also keep a "
        "trace of their input, so only the gain over the untrained network is due to learning.",
        figures.draw_linear_readout,
        (READOUT,),
    ),
    Panel(
        "critic",
        NETWORK,
        "The critic against the true value",
        "Both are averaged over the states that the network visits. The critic estimates the value "
        "of the network's own policy, which is at most the optimal one.",
        figures.draw_critic_values,
        (
            Measure(
                "critic_values",
                lambda each: analyses.critic_values(each.steps, each.task),
                MeanOverSeeds(["evidence_log10"], "value"),
                of_network,
            ),
        ),
    ),
    Panel(
        "causal_push",
        NETWORK,
        "Pushing the state",
        "The state is moved along the direction in which it changes with evidence, or with time, "
        "and the policy head is read again at the same step. A flat line means that stopping does "
        "not use that direction. The random push is as long as the evidence push.",
        figures.draw_causal_push,
        (PUSH,),
    ),
    Panel(
        "slow_points",
        NETWORK,
        "Where the state is slow",
        "For the first seed: the slowest state near those that trials visit, at each level of "
        "evidence, when the cell's step is averaged over the stimuli. A share of 1 holds "
        "evidence without loss. Speed is a share of a sample's move. Near 0, the state would stay "
        "there; a network that counts towards a deadline keeps moving.",
        figures.draw_slow_points,
        (Measure("slow_points", _slow_points, applies=of_network),),
    ),
    Panel(
        "stimulus_moves",
        NETWORK,
        "What each stimulus does to the state",
        "How far it moves those slow states along the integrating direction. Points on the dashed "
        "line mean that the state adds up the true weights.",
        figures.draw_stimulus_moves,
        (Measure("stimulus_moves", _stimulus_moves, applies=of_network),),
    ),
    Panel(
        "unit_lesions",
        NETWORK,
        "Without each unit",
        "The regret that is added when one unit of the first seed's network is held at its mean.",
        figures.draw_unit_lesions,
        (
            Measure(
                "unit_lesions",
                lambda each: analyses.unit_lesions(each.agent, each.steps, each.task),
                applies=of_network,
            ),
        ),
        is_slow=True,
    ),
    Panel(
        "checkpoint_regret",
        NETWORK,
        "Regret as training goes",
        "Each checkpoint plays 10,000 trials of the task itself, with sampled actions.",
        figures.draw_checkpoint_regret,
        (_CHECKPOINTS,),
    ),
    Panel(
        "checkpoint_bounds",
        NETWORK,
        "The bound as training goes",
        "A collapse has appeared once the two lines part. The sum is taken to be exact here, and a "
        "gap in a line is a bound that those trials do not show. With the default settings samples "
        "are cheap early in training, so the bound starts high.",
        figures.draw_checkpoint_bounds,
        (_CHECKPOINTS, OPTIMAL_BOUND),
    ),
]
