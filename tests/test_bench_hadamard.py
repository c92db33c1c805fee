import pytest

from bench import hadamard


@pytest.mark.full
def test_every_transform_agrees_and_every_cell_is_printed(capsys):
    hadamard.main(["--smoke", "--no-compile", "--turns", "1"])
    printed = capsys.readouterr().out
    assert all(f"| {cell} |" in printed for cell in hadamard.TARGETS)
    assert "MiB beyond its inputs" in printed
