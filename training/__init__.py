"""The recipes for the shipped checkpoints."""
