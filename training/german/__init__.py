"""The recipe for `mini-de`: a synthetic German corpus, its text, and its test."""
