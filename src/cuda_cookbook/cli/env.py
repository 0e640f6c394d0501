"""`cookbook env`: verify this machine, and say how to fix what is missing."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.core.table import table
from cuda_cookbook.harness.environment import Finding, examine_machine


def configure(parser: ArgumentParser) -> None:
    """It has no flags of its own."""


def run(options: Namespace) -> Outcome:
    return show(examine_machine())


def show(findings: Sequence[Finding]) -> Outcome:
    failed = [finding.check for finding in findings if finding.state == "failed"]
    rows = []
    for finding in findings:
        first, *rest = finding.detail.splitlines()
        rows += [(finding.check, finding.state, first), *(("", "", line) for line in rest)]
    if failed:
        verdict = f"Not ready; fix: {', '.join(failed)}."
    elif any(finding.check == "GPU" and finding.state == "ok" for finding in findings):
        verdict = "Ready."
    else:
        verdict = "No GPU: kernels compile but cannot run, and PyTorch is measured on the CPU."
    return Outcome(
        f"{table(('check', 'state', ''), rows)}\n\n{verdict}",
        {"ready": not failed, "checks": [asdict(finding) for finding in findings]},
        Exit.FAILURE if failed else Exit.SUCCESS,
    )
