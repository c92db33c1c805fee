"""The benchmarks. ``python -m bench`` measures, and ``python -m bench.report`` fills the manual.

``parts/`` says what is timed, ``rivals/`` holds the baselines, and ``test_bench.py`` with
``harness/`` times every case in one way.
"""
