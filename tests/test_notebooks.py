import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_to_a_result(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    stored = nbformat.read(path, 4)
    assert stored.cells[-1].outputs and path.stat().st_size < 300_000, "run `make notebooks`"
    notebook = NotebookClient(stored, timeout=300, kernel_name="python3").execute()
    assert notebook.cells[-1].outputs
