"""Private: decides whether new timings are faster or slower than old ones. Needs no torch."""
