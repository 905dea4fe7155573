"""The recipe for the shipped checkpoints. See README.md in this folder."""
