"""The baselines: the same jobs in PyTorch, and in other libraries."""
