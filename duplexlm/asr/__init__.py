"""Words in: speech recognition."""
