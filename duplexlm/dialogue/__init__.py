"""One conversation's state, and the policy by which it takes turns."""
