"""The first code cell of every notebook, and the one place that names the install source.

After changing SOURCE, run `python colab/install_cell.py` to write it into the notebooks.
"""

from pathlib import Path

import nbformat

# Anything that pip accepts: a checkout (".." from this folder), a wheel, or a git+https URL.
SOURCE = ".."

CELL = f"""\
import importlib.util
import os

SOURCE = "{SOURCE}"  # a checkout, a wheel or a git URL; on Colab, upload the wheel and name it here
if importlib.util.find_spec("dim_zoo") is None:
    %pip install --quiet "{{SOURCE}}"

SHORT = os.environ.get("DIM_ZOO_SHORT") == "1"  # a token amount of training, for the tests"""

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def first_code_cell(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    return next(cell for cell in notebook.cells if cell.cell_type == "code")


if __name__ == "__main__":
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        first_code_cell(notebook).source = CELL
        nbformat.write(notebook, path)
