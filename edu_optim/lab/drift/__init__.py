"""The drift monitor: a float64 shadow of a run, and what the difference says."""
