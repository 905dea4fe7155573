"""Learn the native voice from recordings and their word times."""
