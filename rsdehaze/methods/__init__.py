"""One file per method, behind the protocol in `base`."""
