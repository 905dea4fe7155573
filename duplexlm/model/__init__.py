"""The Moshi architecture under a config, with heads for turn-taking and delegation."""
