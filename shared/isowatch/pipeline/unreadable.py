"""An object that cannot be read gets a failed result, so that it shows with its cause."""

from isowatch.pipeline.run import Finding, Run, Status


def analyse(run: Run) -> list[Finding]:
    return [Finding(Status.FAILED, run.header.fault)]
