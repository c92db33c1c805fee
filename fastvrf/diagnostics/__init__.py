"""The checks and timings of ``fastvrf info``, ``demo`` and ``tune``."""
