"""Reading a command line with argparse, by the rules of getopt."""

import sys
from argparse import Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from shardpress.cli.flags import COMMANDS, Flag, switch
from shardpress.cli.output import EXIT_MISUSED
from shardpress.display import printable
from shardpress.version import __version__

SUMMARY = "Compress files on GPUs into sharded, checksummed datasets that open anywhere."
EXAMPLE = """For example:
  shardpress compress data -o data.sp
  shardpress verify data.sp --against data
  shardpress decompress data.sp -o restored"""
USAGE_BY_NARGS = {None: "{}", "?": "[{}]", "*": "[{}]...", "+": "{}..."}

# argparse takes any word that starts with a minus for a flag, even after a flag that needs a value. It therefore gets
# each value behind this mark, which no word of a command line can hold.
MARK = "\0"


class _Formatter(RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: Action) -> str:
        """Name a flag's value once, as Python does from 3.13 on."""
        return f"{', '.join(action.option_strings)} {action.metavar or ''}".strip()


class Parser(ArgumentParser):
    """Flags may come anywhere before `--`, are never abbreviated, and take the next word whatever it is."""

    def __init__(self, prog: str, usage: str, summary: str, flags: list[Flag]) -> None:
        formatter = partial(_Formatter, max_help_position=32)
        super().__init__(prog, f"{prog} {usage}", summary, formatter_class=formatter, add_help=False)
        arguments, options = self.add_argument_group("Arguments"), self.add_argument_group("Options")
        self._flags: dict[str, Action] = {}
        for names, details in flags:
            if "metavar" in details:
                details = details | {"type": _unmarking(details.get("type", str))}
            action = (options if names[0].startswith("-") else arguments).add_argument(*names, **details)
            self._flags |= dict.fromkeys(action.option_strings, action)
        action = options.add_argument("-h", "--help", action="help", help="Show this message and exit.")
        self._flags |= dict.fromkeys(action.option_strings, action)

    def read(self, words: Sequence[str]) -> Namespace:
        flags: list[str] = []
        arguments: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                arguments += rest
            elif word == "-" or not word.startswith("-"):
                arguments.append(word)
            else:
                flags += self._spelt_out(word, rest)
        return self.parse_args([*flags, *(MARK + word for word in arguments)])

    def _spelt_out(self, word: str, rest: Iterator[str]) -> Iterator[str]:
        """Yield each flag in a word such as `--level=3` or `-qo`, and any value, which may be the next word."""
        name, has_more, more = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        if name not in self._flags:
            self.error(f"no such option: {name}{_suggestion(name, list(self._flags))}")
        yield name
        if self._flags[name].nargs != 0:
            if (value := more if has_more else next(rest, None)) is None:
                self.error(f"{name} needs a value")
            yield MARK + value
        elif has_more and name.startswith("--"):
            self.error(f"{name} takes no value")
        elif has_more:
            yield from self._spelt_out(f"-{more}", rest)

    def _print_message(self, message: str, file: Any = None) -> None:
        """Write, and let a failure through, which argparse would hide."""
        print(message, end="", file=file or sys.stderr, flush=True)

    def error(self, message: str) -> NoReturn:
        message = printable(message.replace(MARK, "").replace(repr(MARK)[:-1], "'"))
        self.exit(EXIT_MISUSED, f"{self.format_usage()}Try '{self.prog} -h' for help.\n\nerror: {message}\n")


def _unmarking(convert: type) -> Any:
    def unmark(word: str) -> object:
        return convert(word.removeprefix(MARK))

    unmark.__name__ = convert.__name__  # which the error for a wrong value shows
    return unmark


def _suggestion(word: str, known: list[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"; did you mean {match}?" for match in get_close_matches(word, known, 1, 0.7))


def parse(words: Sequence[str]) -> tuple[str, Namespace]:
    """Return the command's name and its arguments. After misuse, `--help` or `--version`, print and exit."""
    name, *rest = words or [""]
    if name == "--" and rest:
        name, *rest = rest
    if name not in COMMANDS:
        _answer_without_command(words[:1])
    _, summary, flags = COMMANDS[name]
    usage = ["[OPTIONS]"]
    for names, details in flags:
        if details.get("metavar") and not names[0].startswith("-"):
            usage.append(USAGE_BY_NARGS[details.get("nargs")].format(details["metavar"]))
        elif details.get("required"):
            usage.append(f"{names[0]} {details['metavar']}")
    return name, Parser(f"shardpress {name}", " ".join(usage), summary, flags).read(rest)


def _answer_without_command(words: Sequence[str]) -> NoReturn:
    parser = Parser("shardpress", "[OPTIONS] COMMAND [ARGS]...", SUMMARY, [switch("--version", "Print the version.")])
    parser.epilog, listing = EXAMPLE, parser.add_argument_group("Commands")
    for name, command in COMMANDS.items():
        listing.add_argument(name, metavar=name, nargs="?", help=command.summary)
    if not words:
        parser.exit(EXIT_MISUSED, parser.format_help())
    if not parser.read(words).version:
        parser.error(f"no such command: {words[0]}{_suggestion(words[0], list(COMMANDS))}")
    print(f"shardpress {__version__}", flush=True)
    parser.exit()
