"""Seeded ground and haze, for training, the demo and `rsdehaze simulate`."""
