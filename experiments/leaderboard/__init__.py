"""Stock SB3 agents and ours on the same tasks, with the same budget of steps or of seconds."""
