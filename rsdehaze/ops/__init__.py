"""Tensor building blocks. Images are (..., row, column) on any device."""
