"""Private: reads users' JSON and YAML within stated limits, and writes files atomically."""
