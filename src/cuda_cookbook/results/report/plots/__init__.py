"""Private: plots as static SVG text. Needs matplotlib."""
