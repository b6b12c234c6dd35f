"""Training the networks: ground, examples and the loop."""
