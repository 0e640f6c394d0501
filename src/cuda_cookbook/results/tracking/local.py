"""The index in the working folder: MLflow's SQLite store, with its artifacts beside it.

MLflow makes the tables and the experiments. The runs go in as plain rows, in one transaction:
its client spends a dozen transactions on each, and a clone has hundreds to index.
"""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from cuda_cookbook.core.paths import WORK
from cuda_cookbook.results.receipts.store import file_name
from cuda_cookbook.results.tracking import records
from cuda_cookbook.results.tracking.runs import Run

if TYPE_CHECKING:
    from mlflow import MlflowClient

FOLDER = WORK / "mlflow"
DATABASE = FOLDER / "mlflow.db"
ARTIFACTS = FOLDER / "artifacts"

RUN_ID_LENGTH = 32


def uri() -> str:
    return f"sqlite:///{DATABASE.resolve()}"


def add(experiments: Mapping[str, Sequence[Run]]) -> int:
    client = _client()
    ids = {
        name: records.experiment_id(client, name, runs, _artifacts_uri(name))
        for name, runs in experiments.items()
    }
    with closing(sqlite3.connect(DATABASE)) as database, database:
        _follow_a_move(database)
        known = {run_id for (run_id,) in database.execute("SELECT run_uuid FROM runs")}
        new = [run for runs in experiments.values() for run in runs if _run_id(run) not in known]
        for run in new:
            _insert(database, ids[run.experiment], run)
    return len(new)


def largest_experiment() -> int | None:
    query = "SELECT experiment_id FROM runs GROUP BY experiment_id ORDER BY count(*) DESC"
    with closing(sqlite3.connect(DATABASE)) as database:
        return next((experiment_id for (experiment_id,) in database.execute(query)), None)


def _client() -> "MlflowClient":
    from mlflow import MlflowClient

    if not DATABASE.exists():
        # MLflow cannot finish a migration that was interrupted, so only a whole one is moved in.
        with TemporaryDirectory(dir=FOLDER) as scratch:
            fresh = Path(scratch, DATABASE.name).resolve()
            MlflowClient(f"sqlite:///{fresh}").search_experiments()
            fresh.replace(DATABASE)
    return MlflowClient(uri())


def _artifacts_uri(experiment: str) -> str:
    return (ARTIFACTS.resolve() / file_name(experiment)).as_uri()


def _run_id(run: Run) -> str:
    """The same in every clone, and so is a link to the run."""
    return hashlib.sha256(run.key.encode()).hexdigest()[:RUN_ID_LENGTH]


def _insert(database: sqlite3.Connection, experiment_id: str, run: Run) -> None:
    run_id, time_ms = _run_id(run), records.time_ms(run)
    folder = ARTIFACTS.resolve() / file_name(run.experiment) / run_id / "artifacts"
    records.write_artifacts(run, folder)
    database.execute(
        "INSERT INTO runs (run_uuid, experiment_id, name, status, start_time, end_time,"
        " artifact_uri, lifecycle_stage, source_type, user_id)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, 'active', 'UNKNOWN', '')",
        (run_id, experiment_id, run.name, records.status(run), time_ms, time_ms, folder.as_uri()),
    )
    for table, values in (("params", records.params(run)), ("tags", records.tags(run))):
        database.executemany(
            f"INSERT INTO {table} (run_uuid, key, value) VALUES (?, ?, ?)",
            [(run_id, key, value) for key, value in values.items()],
        )
    for table in ("metrics", "latest_metrics"):
        database.executemany(
            f"INSERT INTO {table} (run_uuid, key, value, timestamp, step, is_nan)"
            " VALUES (?, ?, ?, ?, 0, 0)",
            [(run_id, key, value, time_ms) for key, value in records.metrics(run).items()],
        )


def _follow_a_move(database: sqlite3.Connection) -> None:
    """MLflow stores absolute paths, and shows no artifacts and no error once they are wrong."""
    query = "SELECT experiment_id, name, artifact_location FROM experiments"
    for experiment_id, name, there in database.execute(query).fetchall():
        here = _artifacts_uri(name)
        if there != here and there.endswith(f"/{ARTIFACTS.name}/{file_name(name)}"):
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    " WHERE experiment_id = ?",
                    (there, here, experiment_id),
                )
