"""`draw_x(ax, table)` draws the table of the analysis `x` on a matplotlib Axes."""

from hetevidence_gym.experiments.figures.choices import (
    draw_accuracy_by_evidence,
    draw_bound_by_seed,
    draw_bound_by_step,
    draw_bounds_by_side,
    draw_decision_times,
    draw_evidence_at_decision,
    draw_optimal_bound,
    draw_position_weights,
    draw_psychometric,
    draw_regret_map,
    draw_sampling_probability,
    draw_stimulus_weights,
    draw_verdict,
)
from hetevidence_gym.experiments.figures.network import (
    draw_causal_push,
    draw_critic_values,
    draw_learning_curve,
    draw_linear_readout,
    draw_principal_components,
)
from hetevidence_gym.experiments.figures.optimum import (
    draw_bound_shape_map,
    draw_stimulus_table,
    draw_study_thresholds,
)
from hetevidence_gym.experiments.figures.subjects import (
    draw_effects,
    draw_model_frequencies,
    draw_regret_sources,
    draw_subject_estimates,
)

__all__ = [
    "draw_accuracy_by_evidence",
    "draw_bound_by_seed",
    "draw_bound_by_step",
    "draw_bound_shape_map",
    "draw_bounds_by_side",
    "draw_causal_push",
    "draw_critic_values",
    "draw_decision_times",
    "draw_effects",
    "draw_evidence_at_decision",
    "draw_learning_curve",
    "draw_linear_readout",
    "draw_model_frequencies",
    "draw_optimal_bound",
    "draw_position_weights",
    "draw_principal_components",
    "draw_psychometric",
    "draw_regret_map",
    "draw_regret_sources",
    "draw_sampling_probability",
    "draw_stimulus_table",
    "draw_stimulus_weights",
    "draw_study_thresholds",
    "draw_subject_estimates",
    "draw_verdict",
]
