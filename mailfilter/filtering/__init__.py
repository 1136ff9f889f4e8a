"""From a message and its envelope to signals, a verdict and an action."""
