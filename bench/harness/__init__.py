"""What every benchmark shares: the form of a case, the options, the results and their tables."""
