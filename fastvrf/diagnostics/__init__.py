"""The checks and timings behind ``fastvrf info``, ``demo`` and ``tune``, and behind ``bench/``.

``problems.py`` makes every input and ``timer.py`` takes every time. Nothing here prints a result.
"""
