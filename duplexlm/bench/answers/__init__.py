"""The second suite of the bench: delegation, waits, corrections and accuracy."""
