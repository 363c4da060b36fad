"""The commands that run a service and look after its jobs."""

import logging
import signal
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from shardpress.cli import flags, running, text
from shardpress.cli.output import EXIT_FAILED, exit_soon, show
from shardpress.cli.signals import interrupt_on
from shardpress.errors import ShardpressError, UsageError
from shardpress.jobs.record import JobRecord

SHUTDOWN_SECONDS = 30.0


def serve(
    config: Annotated[str | None, Option(metavar="FILE", help="Settings, in YAML.")] = None,
    check: Annotated[bool, Option("--check", help="Print the settings that would apply, and start nothing.")] = False,
    as_json: flags.Json = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Log no jobs.")] = False,
) -> None:
    """Run a cluster for detached and shared jobs, with a dashboard."""
    import yaml

    from shardpress.cluster.scheduler.event_log import logger
    from shardpress.service.serve import serving
    from shardpress.service.settings import load_settings

    settings = load_settings(config)
    if check:
        values = {"shardpress": settings.to_dict()}
        show(values, yaml.safe_dump(values, sort_keys=False).splitlines(), as_json)
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    interrupt_on(signal.SIGHUP)
    with serving(settings) as service, suppress(KeyboardInterrupt):
        try:
            show(service.facts, text.describe_service(service.facts), as_json)
            service.wait()
        finally:
            exit_soon(SHUTDOWN_SECONDS, EXIT_FAILED, "error: the cluster did not stop in time")


def jobs(
    job_id: Annotated[str | None, Argument(metavar="JOB", help="Only this job.", show_default=False)] = None,
    wait: Annotated[bool, Option("--wait", help="Follow JOB to its end, and exit as it did.")] = False,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """List a cluster's jobs."""
    from shardpress.service.plugin import link_to

    if wait and job_id is None:
        raise UsageError("--wait needs a JOB")
    with flags.connected(scheduler, scheduler_file) as client:
        link = link_to(client)
        if job_id is None:
            records: list[JobRecord] = link.ask("records")
            show([record.to_dict() for record in records], text.describe_jobs(records), as_json)
        elif wait:
            running.follow(link.find(job_id), as_json, quiet)
        else:
            record, _ = link.ask("state", job_id)
            show(record.to_dict(), text.describe_job(record), as_json)


def cancel(
    job_id: Annotated[str, Argument(metavar="JOB", help="The job's id.", show_default=False)],
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Stop a job on a cluster. Its finished shards stay for the next run."""
    from shardpress.service.plugin import link_to

    with flags.connected(scheduler, scheduler_file) as client:
        job = link_to(client).find(job_id)
        job.stop()
    record = job.record
    if record.status != "cancelled":
        raise ShardpressError(f"job {record.id} was not cancelled: {record.error or 'it is done'}")
    show(record.to_dict(), [] if quiet else [f"Cancelled job {record.id}"], as_json)
