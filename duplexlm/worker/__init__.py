"""The second process, and the clock on which its results arrive."""
