"""Answers: the LLM, wherever it runs, and its tools."""
