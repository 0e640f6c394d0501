"""Serves MLflow's pages to this machine only."""

import logging
import os
import socket
import subprocess
import sys
import time
import webbrowser
from importlib.util import find_spec

from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.results.tracking import local, view

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
SERVER_LOG = local.FOLDER / "ui.log"
POLL_S = 0.2


def serve(port: int) -> None:
    """Runs until it is interrupted."""
    if not all(map(find_spec, ("flask", "uvicorn", "pandas"))):
        raise UnavailableError("the UI needs all of MLflow, not mlflow-skinny: pip install mlflow")
    if _answers(port):
        raise CookbookError(f"port {port} is in use; choose another with --port")
    command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", local.uri()]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    # Features that we do not use; the job runner alone takes gigabytes.
    unused = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")
    environment = {**os.environ, **dict.fromkeys(unused, "false")}
    with SERVER_LOG.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(POLL_S)
        if server.poll() is None:
            home = f"http://{HOST}:{port}"
            page = home + _start_page()
            log.info("MLflow is at %s; Ctrl-C stops it. Start here:\n%s", home, page)
            if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
                webbrowser.open(page)
        if server.wait() > 0:
            raise CookbookError(f"MLflow's server stopped; see {SERVER_LOG}")
    finally:
        server.terminate()
        server.wait()


def _start_page() -> str:
    experiment = local.largest_experiment()
    query = f"workflowType=machine_learning&viewStateShareKey={view.KEY}"
    return "" if experiment is None else f"/#/experiments/{experiment}/runs?{query}"


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
