"""The steps of a job that touch storage. The scheduler has a worker take each."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shardpress.cluster.messages import Payload
from shardpress.engine.context import JobContext
from shardpress.jobs.plan import Plan, Planner, conclude
from shardpress.jobs.reports import Report
from shardpress.operations.specs import JobSpec
from shardpress.retry import heard_by

Step = Callable[[JobContext], Any]


def make_plan(planner: Payload[Planner], context: JobContext) -> Payload[Plan]:
    return _prepared(planner.open(), context)


def plan_again(spec: Payload[str], context: JobContext) -> Payload[Plan]:
    """Plan a job that was stored before a restart."""
    return _prepared(JobSpec.from_json(spec.open()).planning().planner, context)


def recover_job(spec: Payload[str], goes_on: bool, context: JobContext) -> Report | None:
    from shardpress.operations.recovery import recover

    return recover(JobSpec.from_json(spec.open()), goes_on, context)


def _prepared(planner: Planner, context: JobContext) -> Payload[Plan]:
    plan = context.retry(partial(planner, context))
    context.retry(plan.prepare)
    return Payload.of(plan)


def finish_plan(plan: Payload[Plan], results: list[Payload[list[Any]]], context: JobContext) -> Report | Payload[Plan]:
    outcome = conclude(plan.open(), [result for bundle in results for result in bundle.open()], context)
    return outcome if isinstance(outcome, Report) else Payload.of(outcome)


def abandon_plan(plan: Payload[Plan], context: JobContext) -> None:
    with heard_by(context):
        plan.open().abandon()
