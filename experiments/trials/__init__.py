"""The trial table that every decider ends as, and the decisions that it implies."""
