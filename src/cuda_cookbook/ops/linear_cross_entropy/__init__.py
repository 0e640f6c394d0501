"""Private: `cc.linear_cross_entropy` and its kernel."""
