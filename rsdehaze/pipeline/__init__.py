"""The two passes of a run: survey a scene, then restore it tile by tile."""
