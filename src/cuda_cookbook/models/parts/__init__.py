"""What `cc.accelerate` can replace. Each file finds one kind of part, and gives its new code."""
