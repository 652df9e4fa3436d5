"""From the files that labs keep to the trial table."""
