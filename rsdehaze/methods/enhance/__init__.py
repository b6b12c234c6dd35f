"""Picture enhancement, whose output is no longer a measurement."""
