"""Scoring anyone's agent on the suite. `hetevidence_gym.suite` has the envs."""
