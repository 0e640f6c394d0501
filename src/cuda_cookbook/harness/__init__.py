"""Private: checks, times and profiles contenders."""
