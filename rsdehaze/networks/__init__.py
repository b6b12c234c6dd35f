"""torch modules and their shipped weights."""
