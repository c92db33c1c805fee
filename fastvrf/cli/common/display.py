"""How the commands word their results, which go to standard output."""

from fastvrf.data.episodes import TaskShape


def describe_shape(shape: TaskShape) -> str:
    """Word a task's shape, as in "5-way 1-shot", or "10-shot" for regression."""
    way = f"{shape.way}-way " if shape.way > 1 else ""
    return f"{way}{shape.shot}-shot"


def describe_rate(episodes_per_second: float) -> str:
    """Word a speed, as in "1,200 episodes a second"."""
    decimals = 0 if episodes_per_second >= 100 else 2
    return f"{episodes_per_second:,.{decimals}f} episodes a second"
