"""The papers' figures, one kind a file. Each ``plot_`` function returns a matplotlib figure."""
