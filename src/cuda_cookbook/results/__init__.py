"""Private: receipts, and all that is made from them. Needs no torch and no GPU."""
