"""Private: MLflow as an index that is rebuilt from receipts. Needs no torch."""
