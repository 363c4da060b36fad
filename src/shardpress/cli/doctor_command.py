"""The command that checks the installation."""

import dataclasses
import sys
from argparse import Namespace

from shardpress.api import doctor as checking
from shardpress.cli.output import EXIT_FAILED, show
from shardpress.cli.progress import showing_steps


def doctor(args: Namespace) -> None:
    with showing_steps("Checking", quiet=False) as tell:
        tell("every codec")
        checks = list(checking.run_checks())
    is_ok = all(check.status != "failed" for check in checks)
    lines = [f"{check.status:<8}{check.name:<12}{line}" for check in checks for line in check.detail.splitlines()]
    show({"ok": is_ok, "checks": [dataclasses.asdict(check) for check in checks]}, lines, args.json)
    if not is_ok:
        sys.exit(EXIT_FAILED)
