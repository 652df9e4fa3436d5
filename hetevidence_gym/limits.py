"""How long a trial can be."""

MAX_DEADLINE = 1_000
# A safety cap on endless sampling: the trial is truncated, not terminated.
SAMPLE_CAP = 2 * MAX_DEADLINE
