"""The self-test at first use: a card's kernels against the reference, before any result is used."""
