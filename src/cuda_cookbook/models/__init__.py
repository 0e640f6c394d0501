"""Private: our ops inside other libraries' models."""
