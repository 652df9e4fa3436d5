"""Tasks with any number of choices and of sources to look at. Start at `task`."""
