"""Training: read a stereo corpus, encode it once, and fit a model."""
