"""Gaussian processes by conjugate gradients, in memory that is linear in the points."""
