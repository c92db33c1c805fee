"""The notebooks run from top to bottom, away from the checkout."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
pytestmark = pytest.mark.full


def outputs(name, folder):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it without outputs"
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_tour_trains_and_draws(tmp_path):
    assert any("image/png" in output.get("data", {}) for output in outputs("tour", tmp_path))


def test_the_report_checks_and_times(tmp_path):
    report = "".join(output.get("text", "") for output in outputs("gpu_report", tmp_path))
    assert report.index("  ok\n") < report.index("speed-up")
    assert report.endswith("\nPASSED\n")
