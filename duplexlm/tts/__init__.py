"""Words out: the voices, and the reading of text for them."""
