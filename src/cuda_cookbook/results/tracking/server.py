"""Sends runs to the server that MLFLOW_TRACKING_URI names."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from cuda_cookbook.results.tracking import records
from cuda_cookbook.results.tracking.runs import Run

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)


def add(uri: str, experiments: Mapping[str, Sequence[Run]]) -> int:
    from mlflow import MlflowClient

    client, added = MlflowClient(uri), 0
    for name, runs in experiments.items():
        experiment_id = records.experiment_id(client, name, runs)
        known = _known_keys(client, experiment_id)
        new = [run for run in runs if run.key not in known]
        log.info("MLflow: sending %d runs of %s", len(new), name)
        for run in new:
            _send(client, experiment_id, run)
        added += len(new)
    return added


def _known_keys(client: "MlflowClient", experiment_id: str) -> set[str]:
    """A run that someone deleted stays deleted; one that was cut short is sent again."""
    from mlflow.entities import ViewType

    keys, token = set(), None
    while True:
        page = client.search_runs([experiment_id], "", ViewType.ALL, page_token=token)
        for run in page:
            key = run.data.tags.get(records.KEY_TAG)
            if key and run.info.status != "RUNNING":
                keys.add(key)
            elif key and run.info.lifecycle_stage == "active":
                client.delete_run(run.info.run_id)
        if not (token := page.token):
            return keys


def _send(client: "MlflowClient", experiment_id: str, run: Run) -> None:
    from mlflow.entities import Metric, Param

    time_ms = records.time_ms(run)
    run_id = client.create_run(experiment_id, time_ms, records.tags(run)).info.run_id
    client.log_batch(
        run_id,
        [Metric(name, value, time_ms, 0) for name, value in records.metrics(run).items()],
        [Param(name, value) for name, value in records.params(run).items()],
    )
    with TemporaryDirectory() as folder:
        records.write_artifacts(run, Path(folder))
        client.log_artifacts(run_id, folder)
    client.set_terminated(run_id, records.status(run), time_ms)
