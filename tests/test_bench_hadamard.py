import pytest

from bench import gram_error, hadamard


@pytest.mark.full
def test_every_transform_agrees_and_every_cell_is_printed(capsys):
    hadamard.main(["--smoke", "--no-compile", "--turns", "1"])
    printed = capsys.readouterr().out
    assert all(f"| {cell} |" in printed for cell in hadamard.TARGETS)
    assert "MiB beyond its inputs" in printed


def test_the_gram_error_falls_with_more_features_and_with_orthogonal_pairs(tmp_path, capsys):
    arguments = ["--width", "64", "--features", "128", "2048", "--turns", "1", "--draws", "2"]
    gram_error.main([*arguments, "--out", str(tmp_path / "error.png")])
    rows = [line.split("|")[2:-1] for line in capsys.readouterr().out.splitlines()[2:]]
    few, many = ([float(cell.split(",")[1]) for cell in row] for row in rows)
    assert all(after < before / 2 for before, after in zip(few, many, strict=True))
    assert max(many[2:]) < many[0] / 2
    assert (tmp_path / "error.png").stat().st_size > 1000
