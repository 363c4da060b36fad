"""The commands that run a service and look after its jobs."""

import logging
import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import yaml

from shardpress.api.runner import Runner
from shardpress.cli import running, text
from shardpress.cli.output import EXIT_FAILED, exit_soon, show
from shardpress.cli.pairs import parse_storage_options
from shardpress.cli.placement import connected
from shardpress.cli.signals import interrupt_on
from shardpress.cluster.scheduler.event_log import log_to_stderr
from shardpress.cluster.scheduler.held_jobs import Found
from shardpress.errors import ClusterError, ShardpressError, UsageError
from shardpress.jobs.handle import Handle
from shardpress.jobs.query import Query
from shardpress.operations.specs import JobSpec
from shardpress.retry import warn
from shardpress.service.connect import find_while_down, link_to
from shardpress.service.serve import serving
from shardpress.service.settings import load_settings
from shardpress.sizes import whole_number

SHUTDOWN_SECONDS = 30.0
LISTED_JOBS = 200


def serve(args: Namespace) -> None:
    settings = load_settings(args.config)
    if args.check:
        values = {"shardpress": settings.to_dict()}
        show(values, yaml.safe_dump(values, sort_keys=False).splitlines(), args.json)
        return
    log_to_stderr(logging.WARNING if args.quiet else logging.INFO)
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
    if args.job is None:
        _list_jobs(args)
    elif any(flag is not None for flag in (args.status, args.search, args.since, args.until, args.limit)):
        raise UsageError("give a JOB or filters, not both")
    elif args.wait:
        with _followed(args) as job:
            running.follow(job, args.json, args.quiet)
    else:
        with connected(args.scheduler, args.scheduler_file) as client:
            record = link_to(client).state(args.job)
        show(record.to_dict(), text.describe_job(record), args.json)


def _list_jobs(args: Namespace) -> None:
    query = Query.parse(args.status or [], args.search, args.since, args.until)
    limit = LISTED_JOBS if args.limit is None else whole_number(args.limit, "--limit")
    with connected(args.scheduler, args.scheduler_file) as client:
        found: Found = link_to(client).ask("search", query, limit + 1)
    records = sorted([*found.active, *[*found.ended.values()][:limit]], key=lambda record: record.submitted)
    lines = text.describe_jobs(records) if records else ["No jobs" if query == Query() else "No job matches"]
    show([record.to_dict() for record in records], lines, args.json)
    if len(found.ended) > limit and args.limit is None:
        warn(f"only the last {limit} ended jobs are listed; give filters, or a larger --limit")


@contextmanager
def _followed(args: Namespace) -> Iterator[Handle]:
    """Yield the job, even if its service is just then being restarted."""
    with ExitStack() as stack:
        try:
            job = link_to(stack.enter_context(connected(args.scheduler, args.scheduler_file))).find(args.job)
        except ClusterError:
            if args.scheduler or not (stored := find_while_down(args.job, args.scheduler_file)):
                raise
            job = stored
        yield job


def retry(args: Namespace) -> None:
    with connected(args.scheduler, args.scheduler_file) as client:
        link = link_to(client)
        old = link.state(args.job)
        if old.status not in ("failed", "cancelled"):
            raise ShardpressError(f"job {old.id} is {old.status}; only a failed or cancelled job can be retried")
        if not (stored := link.ask("spec_of", old.id)):
            raise ShardpressError(f"job {old.id} had its data in its client, or credentials in a URL; submit it again")
        spec = JobSpec.from_json(stored).with_credentials(parse_storage_options(args.storage_option))
        job = Runner.choose(old.settings.get("device", "auto"), client, None).job(spec, detach=True, retry_of=old.id)
        if args.wait:
            running.run(job, args.json, args.quiet)
        else:
            running.leave(job, args.json)


def dashboard(args: Namespace) -> None:
    with connected(args.scheduler, args.scheduler_file) as client:
        link = link_to(client)
        if not (page := link.ask("link_to_page", args.job and link.state(args.job).id)):
            raise ShardpressError("this cluster has no dashboard; a service gets one from shardpress.dashboard-address")
    show({"dashboard": page}, [page], args.json)


def cancel(args: Namespace) -> None:
    with connected(args.scheduler, args.scheduler_file) as client:
        job = link_to(client).find(args.job)
        job.stop()
    record = job.record
    if record.status != "cancelled":
        raise ShardpressError(
            f"job {record.id} was not cancelled: {f'it has failed: {record.error}' if record.error else 'it is done'}"
        )
    show(record.to_dict(), [] if args.quiet else [f"Cancelled job {record.id}"], args.json)
