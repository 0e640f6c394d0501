"""Private: renders docs/ into the site. Needs the `docs` extra."""
