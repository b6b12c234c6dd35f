"""Run each notebook and store its outputs in it, so that they show when it is opened."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

# As PNG, pictures of the ground are several times as large.
SMALL_FIGURES = ["--InlineBackend.figure_formats=jpeg"]

for path in sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")):
    client = NotebookClient(nbformat.read(path, 4), record_timing=False, extra_arguments=SMALL_FIGURES)
    nbformat.write(client.execute(), path)
