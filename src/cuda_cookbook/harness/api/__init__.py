"""`cc.check` and `cc.bench`: the harness, for a script, a test or a notebook."""
