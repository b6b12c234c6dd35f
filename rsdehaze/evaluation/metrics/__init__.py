"""Scores as sums that add across tiles."""
