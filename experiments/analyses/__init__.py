"""Functions from tables to tables. docs/analyses.md lists them, and `figures` draws them.

Most take a trial table and its task, as in `decision_times(evaluate(model, task).trials, task)`.
"""

from hetevidence_gym.experiments.analyses.active import (
    active_references,
    confidence_at_stopping,
    looks_by_rank,
    regret_by_cause,
    source_use,
    stopping_regions,
    stops_by_belief,
    sure_option_outcomes,
    sure_option_use,
)
from hetevidence_gym.experiments.analyses.blocks import (
    choices_by_prior,
    ideal_learning,
    regret_by_position,
    regret_since_switch,
    starting_points,
    wiped_between_trials,
)
from hetevidence_gym.experiments.analyses.bounds import bound_by_step, bounds_by_side, fitted_flaws
from hetevidence_gym.experiments.analyses.choices import (
    accuracy_by_evidence,
    decision_times,
    evidence_at_decision,
    psychometric,
    regret_map,
    sampling_probability,
)
from hetevidence_gym.experiments.analyses.controls import with_controls
from hetevidence_gym.experiments.analyses.dynamics import jacobians, slow_points, stimulus_moves
from hetevidence_gym.experiments.analyses.effects import verdict
from hetevidence_gym.experiments.analyses.interventions import causal_push, unit_lesions
from hetevidence_gym.experiments.analyses.optimum import (
    bound_shape_map,
    expected_evidence_at_decision,
    optimal_bound,
    reference_table,
    stimulus_table,
    study_thresholds,
)
from hetevidence_gym.experiments.analyses.policy_bound import policy_bound
from hetevidence_gym.experiments.analyses.states import (
    aligned_to_decision,
    critic_values,
    learning_curve,
    linear_readout,
    principal_components,
)
from hetevidence_gym.experiments.analyses.weights import position_weights, stimulus_weights
from hetevidence_gym.experiments.core.replay import replay
from hetevidence_gym.experiments.people.fitting.bound import fit_constant_bound

__all__ = [
    "accuracy_by_evidence",
    "active_references",
    "aligned_to_decision",
    "bound_by_step",
    "bound_shape_map",
    "bounds_by_side",
    "causal_push",
    "choices_by_prior",
    "confidence_at_stopping",
    "critic_values",
    "decision_times",
    "evidence_at_decision",
    "expected_evidence_at_decision",
    "fit_constant_bound",
    "fitted_flaws",
    "ideal_learning",
    "jacobians",
    "learning_curve",
    "linear_readout",
    "looks_by_rank",
    "optimal_bound",
    "policy_bound",
    "position_weights",
    "principal_components",
    "psychometric",
    "reference_table",
    "regret_by_cause",
    "regret_by_position",
    "regret_map",
    "regret_since_switch",
    "replay",
    "sampling_probability",
    "slow_points",
    "source_use",
    "starting_points",
    "stimulus_moves",
    "stimulus_table",
    "stimulus_weights",
    "stopping_regions",
    "stops_by_belief",
    "study_thresholds",
    "sure_option_outcomes",
    "sure_option_use",
    "unit_lesions",
    "verdict",
    "wiped_between_trials",
    "with_controls",
]
