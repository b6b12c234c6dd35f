"""The ways to remove haze, behind the protocol in `base`."""
