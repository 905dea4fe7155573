"""Voices: words in, timed audio out."""
