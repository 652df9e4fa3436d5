"""Functions from tables to tables. docs/analyses.md lists them, and `figures` draws them."""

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
from hetevidence_gym.experiments.analyses.bounds import bound_by_step, bounds_by_side, fitted_flaws
from hetevidence_gym.experiments.analyses.choices import (
    accuracy_by_evidence,
    decision_times,
    evidence_at_decision,
    psychometric,
    regret_map,
    sampling_probability,
)
from hetevidence_gym.experiments.analyses.dynamics import jacobians, slow_points, stimulus_moves
from hetevidence_gym.experiments.analyses.effects import verdict
from hetevidence_gym.experiments.analyses.lesions import unit_lesions
from hetevidence_gym.experiments.analyses.network import (
    causal_push,
    critic_values,
    learning_curve,
    linear_readout,
    principal_components,
)
from hetevidence_gym.experiments.analyses.optimum import (
    bound_shape_map,
    expected_evidence_at_decision,
    optimal_bound,
    reference_table,
    stimulus_table,
    study_thresholds,
)
from hetevidence_gym.experiments.analyses.weights import position_weights, stimulus_weights
from hetevidence_gym.experiments.evaluation.replay import replay
from hetevidence_gym.experiments.fitting.bound.exact import fit_constant_bound

__all__ = [
    "accuracy_by_evidence",
    "active_references",
    "bound_by_step",
    "bound_shape_map",
    "bounds_by_side",
    "causal_push",
    "confidence_at_stopping",
    "critic_values",
    "decision_times",
    "evidence_at_decision",
    "expected_evidence_at_decision",
    "fit_constant_bound",
    "fitted_flaws",
    "jacobians",
    "learning_curve",
    "linear_readout",
    "looks_by_rank",
    "optimal_bound",
    "position_weights",
    "principal_components",
    "psychometric",
    "reference_table",
    "regret_by_cause",
    "regret_map",
    "replay",
    "sampling_probability",
    "slow_points",
    "source_use",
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
]
