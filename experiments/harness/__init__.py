"""What the experiments share: training and scoring runs, and writing tables."""
