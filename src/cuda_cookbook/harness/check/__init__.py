"""Private: decides whether an implementation is right."""
