"""The suites for groups, asides, orders and long conversations. See docs/bench-conduct.md."""
