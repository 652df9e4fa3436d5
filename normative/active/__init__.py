"""The optimum of an `ActiveTask`, and reference rules. Start at `states`, then `backup`."""
