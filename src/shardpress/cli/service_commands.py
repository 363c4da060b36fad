"""The commands that run a service and look after its jobs."""

import logging
import signal
from argparse import Namespace
from contextlib import suppress

import yaml

from shardpress.cli import running, text
from shardpress.cli.output import EXIT_FAILED, exit_soon, show
from shardpress.cli.placement import connected
from shardpress.cli.signals import interrupt_on
from shardpress.cluster.scheduler.event_log import logger
from shardpress.errors import ShardpressError, UsageError
from shardpress.jobs.record import JobRecord
from shardpress.service.plugin import link_to
from shardpress.service.serve import serving
from shardpress.service.settings import load_settings

SHUTDOWN_SECONDS = 30.0


def serve(args: Namespace) -> None:
    settings = load_settings(args.config)
    if args.check:
        values = {"shardpress": settings.to_dict()}
        show(values, yaml.safe_dump(values, sort_keys=False).splitlines(), args.json)
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if args.quiet else logging.INFO)
    interrupt_on(signal.SIGHUP)
    with serving(settings) as (facts, wait), suppress(KeyboardInterrupt):
        try:
            show(facts, text.describe_service(facts), args.json)
            wait()
        finally:
            exit_soon(SHUTDOWN_SECONDS, EXIT_FAILED, "error: the cluster did not stop in time")


def jobs(args: Namespace) -> None:
    if args.wait and args.job is None:
        raise UsageError("--wait needs a JOB")
    with connected(args.scheduler, args.scheduler_file) as client:
        link = link_to(client)
        if args.job is None:
            records: list[JobRecord] = link.ask("records")
            show([record.to_dict() for record in records], text.describe_jobs(records), args.json)
        elif args.wait:
            running.follow(link.find(args.job), args.json, args.quiet)
        else:
            record = link.ask("state", args.job)
            show(record.to_dict(), text.describe_job(record), args.json)


def cancel(args: Namespace) -> None:
    with connected(args.scheduler, args.scheduler_file) as client:
        job = link_to(client).find(args.job)
        job.stop()
    record = job.record
    if record.status != "cancelled":
        raise ShardpressError(f"job {record.id} was not cancelled: {record.error or 'it is done'}")
    show(record.to_dict(), [] if args.quiet else [f"Cancelled job {record.id}"], args.json)
