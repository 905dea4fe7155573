"""Slow work, in a process of its own: speech synthesis, recognition and the LLM."""
