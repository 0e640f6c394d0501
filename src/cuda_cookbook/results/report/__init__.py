"""Private: tables, plots and pages, rendered from receipts. Needs no torch."""
