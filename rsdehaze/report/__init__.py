"""What a run tells its user: JSON, a few lines for the terminal, and pictures."""
