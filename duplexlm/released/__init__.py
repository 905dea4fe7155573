"""What checkpoints of config formats 1 to 5 need, and later ones do not."""
