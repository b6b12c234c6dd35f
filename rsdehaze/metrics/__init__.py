"""Mergeable per-tile accumulators."""
