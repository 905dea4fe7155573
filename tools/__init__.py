"""Scripts that build the bench's material and put load on the server. They are not installed."""
