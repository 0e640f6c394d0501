"""Adds to MLflow the runs that it lacks, in the working folder or on a team's server."""

from __future__ import annotations

import logging
import os
import re
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.results.receipts.store import file_name
from cuda_cookbook.results.tracking import local
from cuda_cookbook.results.tracking.runs import Run
from cuda_cookbook.results.tracking.ui import view_tag

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

# By default MLflow reports usage, and retries a dead server for minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
KEY_TAG = "cookbook.key"
MAX_VALUE_LENGTH = 500
CAUSE_LENGTH = 200


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def location() -> str:
    return _without_passwords(team_uri() or str(local.DATABASE))


def index_runs(runs: Iterable[Run]) -> int:
    """Returns how many were new."""
    if not all(map(find_spec, ("mlflow", "sqlalchemy", "alembic"))):
        raise UnavailableError("MLflow is not installed: pip install 'cuda-cookbook[pipeline]'")
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    experiments = defaultdict(list)
    for run in {run.key: run for run in runs}.values():
        experiments[run.experiment].append(run)
    uri = team_uri()
    local.FOLDER.mkdir(parents=True, exist_ok=True)
    try:
        # So that two commands neither create the database twice nor add a run twice.
        with FileLock(local.FOLDER / "lock"):
            if not uri:
                local.prepare()
            client = MlflowClient(uri or local.uri())
            return sum(_add(client, name, runs) for name, runs in experiments.items())
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        cause = _without_passwords(str(error).partition("\n")[0])[:CAUSE_LENGTH]
        remedy = "once the server is up" if uri else f"after deleting {local.FOLDER}"
        raise CookbookError(
            f"cannot write to MLflow at {location()}: {cause}\n"
            f"No receipt is lost. Run `cookbook track` again {remedy}."
        ) from None


def _add(client: MlflowClient, experiment: str, runs: Sequence[Run]) -> int:
    experiment_id = _experiment_id(client, experiment, runs)
    known = _known_keys(client, experiment_id)
    if new := [run for run in runs if run.key not in known]:
        log.info("MLflow: adding %d runs of %s", len(new), experiment)
    for run in new:
        _send(client, experiment_id, run)
    return len(new)


def _experiment_id(client: MlflowClient, name: str, runs: Sequence[Run]) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # not language models' pages
        artifacts = None if team_uri() else local.artifacts_uri(name)
        return client.create_experiment(name, artifacts, kind | view_tag(runs))
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def _known_keys(client: MlflowClient, experiment_id: str) -> set[str]:
    """A run that someone deleted stays deleted; one that was cut short is sent again."""
    from mlflow.entities import ViewType

    keys, token = set(), None
    while True:
        page = client.search_runs([experiment_id], "", ViewType.ALL, page_token=token)
        for run in page:
            key = run.data.tags.get(KEY_TAG)
            if key and run.info.status != "RUNNING":
                keys.add(key)
            elif key and run.info.lifecycle_stage == "active":
                client.delete_run(run.info.run_id)
        if not (token := page.token):
            return keys


def _send(client: MlflowClient, experiment_id: str, run: Run) -> None:
    from mlflow.entities import Metric, Param

    time_ms = int(run.created.timestamp() * 1000)
    tags = _texts({**run.tags, KEY_TAG: run.key, "mlflow.runName": run.name})
    info = client.create_run(experiment_id, time_ms, tags).info
    client.log_batch(
        info.run_id,
        [Metric(key, value, time_ms, 0) for key, value in run.metrics.items() if value is not None],
        [Param(key, value) for key, value in _texts(run.params).items()],
    )
    if team_uri():
        with TemporaryDirectory() as folder:
            _write_artifacts(run, Path(folder))
            client.log_artifacts(info.run_id, folder)
    else:
        _write_artifacts(run, Path(url2pathname(urlsplit(info.artifact_uri).path)))
    client.set_terminated(info.run_id, "FAILED" if run.failed else "FINISHED", time_ms)


def _write_artifacts(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in run.artifacts.items():
        if isinstance(content, Path):
            try:  # a whole ladder shares one profiler report of many megabytes
                (folder / name).hardlink_to(content)
            except OSError:
                shutil.copyfile(content, folder / name)
        else:
            (folder / name).write_text(content() if callable(content) else content, "utf-8")


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    """MLflow takes any text as a value, but few characters in a key."""
    return {
        file_name(key): str(value)[:MAX_VALUE_LENGTH]
        for key, value in values.items()
        if value is not None
    }


def _without_passwords(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)
