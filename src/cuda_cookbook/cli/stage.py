"""The entry point of `dvc.yaml`: `python3 -m cuda_cookbook.cli.stage STAGE [RECIPE]`."""

import sys
from dataclasses import replace
from importlib import import_module

from cuda_cookbook.cli import env, main
from cuda_cookbook.cli.command import EXITS, Exit, Outcome
from cuda_cookbook.cli.target import shown
from cuda_cookbook.harness import pipeline


def run(stage: str, recipe: str = "") -> int:
    """DVC stops at any exit code but 0, so what this machine cannot run only leaves a notice."""
    code = main.finish(lambda: _outcome(stage, recipe))
    if code != Exit.SKIPPED:
        return code
    return main.finish(lambda: Outcome("Skipped on this machine; the pipeline goes on.", None))


def _outcome(stage: str, recipe: str) -> Outcome:
    if stage == "env":
        findings, verdict = pipeline.examine_and_fingerprint()
        return replace(env.show(findings), exit=EXITS[verdict])
    if stage == "file":
        filed = pipeline.file_recipe(recipe)
        text = (
            f"Filed {len(filed)} receipts in {filed[0].parent}/." if filed else "Nothing to file."
        )
        return Outcome(text, None)
    if stage == "track":
        from cuda_cookbook.cli.track import show
        from cuda_cookbook.results.tracking.track import track

        return show(track())
    if stage == "docs":
        from cuda_cookbook.cli.report import show_site
        from cuda_cookbook.results.report.publish import publish_site

        return show_site(publish_site(main.build_parser()))
    command = import_module(f"cuda_cookbook.cli.{stage}")
    return shown(lambda: pipeline.run_stage(stage, recipe), command.show)


if __name__ == "__main__":
    main.prepare_streams()
    sys.exit(run(*sys.argv[1:]))
