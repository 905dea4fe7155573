"""One conversation: the tick, and the state machines around the model."""
