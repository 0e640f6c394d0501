"""The index in the working folder: MLflow's SQLite store, with its artifacts beside it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import WORK
from cuda_cookbook.results.receipts.store import file_name

FOLDER = WORK / "mlflow"
DATABASE = FOLDER / "mlflow.db"
ARTIFACTS = FOLDER / "artifacts"


def uri(database: Path = DATABASE) -> str:
    from sqlalchemy import URL, make_url

    path = str(database.resolve())
    text = URL.create("sqlite", database=path).render_as_string()
    if make_url(text).database != path:
        raise CookbookError(f"this SQLAlchemy cannot open {path}: pip install 'sqlalchemy>=2.1'")
    return text


def artifacts_uri(experiment: str) -> str:
    return (ARTIFACTS.resolve() / file_name(experiment)).as_uri()


def prepare() -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if not DATABASE.exists():
        # MLflow cannot finish a migration that was interrupted, so only a whole one is moved in.
        with TemporaryDirectory(dir=FOLDER) as scratch:
            fresh = Path(scratch, DATABASE.name)
            # The client would paste the working folder's name, unescaped, into its SQL.
            SqlAlchemyStore(uri(fresh), ARTIFACTS.resolve().as_uri())
            fresh.replace(DATABASE)
    _follow_a_move()


def _follow_a_move() -> None:
    """MLflow stores the artifacts' absolute paths, and its client cannot change them."""
    query = "SELECT experiment_id, name, artifact_location FROM experiments"
    with closing(sqlite3.connect(DATABASE)) as database, database:
        for experiment_id, name, there in database.execute(query).fetchall():
            here = artifacts_uri(name)
            if there == here or not there.endswith(f"/{ARTIFACTS.name}/{file_name(name)}"):
                continue
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    " WHERE experiment_id = ?",
                    (there, here, experiment_id),
                )
