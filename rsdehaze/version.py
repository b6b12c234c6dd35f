"""The release number, read by the build and written into every output."""

__version__ = "0.3.1"
