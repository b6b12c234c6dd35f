"""Judging results: scores against references, benchmarks of methods, and detections."""
