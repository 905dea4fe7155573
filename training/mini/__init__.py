"""The recipe for `mini`, whose parts the German one reuses. See README.md in this folder."""
