"""Hyperparameters that maximize the marginal likelihood, for every task at once."""
