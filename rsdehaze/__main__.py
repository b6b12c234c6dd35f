"""`python -m rsdehaze`."""

from rsdehaze.cli import main

main()
