"""Private: what the stages of `dvc.yaml` read and write."""
