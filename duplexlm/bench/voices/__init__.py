"""The voice suite: how clearly and how well each voice says unseen text."""
