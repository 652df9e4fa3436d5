"""What everyone needs: the trial table, playing and scoring, and runs that resume."""
