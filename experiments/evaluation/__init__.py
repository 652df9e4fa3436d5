"""Playing any agent on a task and scoring it against the optimum."""
