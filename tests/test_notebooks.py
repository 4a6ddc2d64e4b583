from pathlib import Path

import nbclient
import nbformat
import pytest

from colab.install_cell import CELL, NOTEBOOKS, first_code_cell

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_notebook_starts_with_the_install_cell_and_stores_no_output(path):
    notebook = nbformat.read(path, as_version=4)
    assert first_code_cell(notebook).source == CELL
    assert not any(cell.get("outputs") for cell in notebook.cells)


@each_notebook
def test_notebook_runs_in_short_mode_and_draws_a_plot(path, tmp_path, monkeypatch):
    monkeypatch.setenv("DIM_ZOO_SHORT", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    try:
        nbclient.execute(notebook, cwd=tmp_path, timeout=600, startup_timeout=300)
    except nbclient.exceptions.CellExecutionError as error:
        if error.ename == "DatasetUnavailable":
            pytest.skip(error.evalue)
        raise
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
