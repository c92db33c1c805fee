"""The experiments behind the manual's tables of accuracy. ``python -m experiments`` lists them."""
