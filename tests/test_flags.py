"""Reading a command line, and the help."""

import pytest

from shardpress.cli.flags import COMMANDS
from shardpress.cli.parser import parse
from shardpress.codecs.filters import FILTERS
from shardpress.codecs.registry import DEFAULT_CODEC
from shardpress.engine.auto import DEFAULT_PREFERENCE, PREFERENCES
from shardpress.engine.method import CODEC_CHOICES


def answer_to(capsys, words, status):
    with pytest.raises(SystemExit) as ending:
        parse(words)
    out, err = capsys.readouterr()
    assert ending.value.code == status and not (out if status else err)
    return out + err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("compress a -o ds b --json c", {"sources": ["a", "b", "c"], "output": "ds", "json": True}),
        ("compress - -o -", {"sources": ["-"], "output": "-"}),
        ("compress -o ds -- -a -- --json", {"sources": ["-a", "--", "--json"], "json": False}),
        ("compress -o ds --fill-value -1e30 --error-bound=-inf", {"fill_value": -1e30, "error_bound": float("-inf")}),
        ("compress -o ds --exclude -x --exclude -- --exclude=--json", {"exclude": ["-x", "--", "--json"]}),
        ("compress -qo -h", {"quiet": True, "output": "-h", "sources": []}),
        ("compress -qods --attr=k=v --scheduler=", {"output": "ds", "attr": ["k=v"], "scheduler": ""}),
        ("compress -o a --output b", {"output": "b", "device": "auto", "links": None}),
        ("verify ds --against a b -q c", {"dest": "ds", "against": ["a"], "more": ["b", "c"]}),
        ("cat ds --length 1K name", {"dest": "ds", "name": "name", "offset": "0"}),
        ("jobs --wait 1f", {"job": "1f", "wait": True}),
        ("-- jobs", {"job": None}),
    ],
)
def test_what_a_line_means(line, expected):
    _, args = parse(line.split())
    assert {name: getattr(args, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compres", "no such command: compres; did you mean compress?"),
        ("--vers", "no such option: --vers; did you mean --version?"),
        ("ls ds --js", "no such option: --js; did you mean --json?"),
        ("ls ds -5", "no such option: -5"),
        ("ls ds --secret=value", "no such option: --secret"),
        ("ls ds --json=1", "--json takes no value"),
        ("ls", "the following arguments are required: DEST"),
        ("verify", "the following arguments are required: DEST"),
        ("compress a", "the following arguments are required: -o/--output"),
        ("compress a -o", "-o needs a value"),
        ("compress a -o ds --level x", "argument --level: invalid int value: 'x'"),
        ("compress a -o ds --device x", "argument --device: invalid choice: 'x'"),
        ("ls ds \x1b[31m\udcff", r"unrecognized arguments: \x1b[31m\xff"),
    ],
)
def test_misuse(capsys, line, message):
    assert f"\nerror: {message}" in answer_to(capsys, line.split(), 2)


def test_the_help_gives_each_commands_whole_summary(capsys):
    shown = answer_to(capsys, ["--help"], 0)
    assert all(command.summary in " ".join(shown.split()) for command in COMMANDS.values())
    assert answer_to(capsys, [], 2) == shown


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_its_flags(capsys, name):
    shown = answer_to(capsys, [name, "-h"], 0)
    assert all(", ".join(names) in shown for names, _ in COMMANDS[name].flags if names[0].startswith("-"))


def test_the_help_names_every_codec_filter_and_goal(capsys):
    shown = " ".join(answer_to(capsys, ["compress", "--help"], 0).split())
    assert f": {', '.join(CODEC_CHOICES)}. [default: DEST's own, or {DEFAULT_CODEC}]" in shown
    assert f": {', '.join(FILTERS)}. " in shown
    assert f": {', '.join(PREFERENCES)}. [default: {DEFAULT_PREFERENCE}]" in shown
