"""A run in MLflow's own terms, for both places that runs are written to."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cuda_cookbook.results.receipts.store import file_name
from cuda_cookbook.results.tracking import view
from cuda_cookbook.results.tracking.runs import Run

if TYPE_CHECKING:
    from mlflow import MlflowClient

KEY_TAG = "cookbook.key"
MAX_VALUE_LENGTH = 500


def experiment_id(
    client: "MlflowClient", name: str, runs: Sequence[Run], artifacts_uri: str | None = None
) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # not language models' pages
        return client.create_experiment(name, artifacts_uri, kind | view.tag(runs))
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def params(run: Run) -> dict[str, str]:
    return _texts(run.params)


def tags(run: Run) -> dict[str, str]:
    return _texts({**run.tags, KEY_TAG: run.key, "mlflow.runName": run.name})


def metrics(run: Run) -> dict[str, float]:
    return {name: value for name, value in run.metrics.items() if value is not None}


def status(run: Run) -> str:
    return "FAILED" if run.failed else "FINISHED"


def time_ms(run: Run) -> int:
    return int(run.created.timestamp() * 1000)


def write_artifacts(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in run.artifacts.items():
        if isinstance(content, Path):
            _link_or_copy(content, folder / name)
        else:
            (folder / name).write_text(content, encoding="utf-8")


def _link_or_copy(source: Path, target: Path) -> None:
    """A whole ladder shares one profiler report of many megabytes."""
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    """MLflow takes any text as a value, but few characters in a key."""
    return {
        file_name(key): str(value)[:MAX_VALUE_LENGTH]
        for key, value in values.items()
        if value is not None
    }
