"""Adds to MLflow the runs that it lacks, in the working folder or on a team's server."""

import logging
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from importlib.util import find_spec

from filelock import FileLock

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.results.tracking import local, server
from cuda_cookbook.results.tracking.runs import Run

# By default MLflow reports usage, and retries a dead server for minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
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
            return server.add(uri, experiments) if uri else local.add(experiments)
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        cause = _without_passwords(str(error).partition("\n")[0])[:CAUSE_LENGTH]
        remedy = "once the server is up" if uri else f"after deleting {local.FOLDER}"
        raise CookbookError(
            f"cannot write to MLflow at {location()}: {cause}\n"
            f"No receipt is lost. Run `cookbook track` again {remedy}."
        ) from None


def _without_passwords(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)
