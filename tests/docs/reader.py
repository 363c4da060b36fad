"""A reader who types a page's snippets in order, and compares what they print with what the page shows."""

import ast
import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.processes import kill_group, spawn

# The commands that start like these install software, or need a cluster's nodes. `tests/service` runs the scripts.
NOT_RUN = ("pip install ", "git clone ", "make ", "configs/multi-node/")
SHOWN_FOLDER = "/srv"
PROGRESS = re.compile(r"(?m)^[A-Z][a-z]+ing: .*\n")  # on a busy machine, any command may log some
END = "the command ended with status"
# In this order, these take out of a line all that depends on the data, the machine or the moment.
VARYING = [
    (r"/s\) on .*", "/s) on DEVICE"),
    (r"\b[0-9a-f]{12,}\b", "ID"),
    (r"\d+([.,]\d+)*(e[-+]?\d+)?( ([KMGT]iB|[kMG]B/s|B)\b)?", "N"),
    (r"\b(shard|file|snapshot)s\b", r"\1"),
    (r"\bentries\b", "entry"),
    (r"#+", "#"),
    (r"\s+", " "),
]


def shape_of(line):
    for pattern, replacement in VARYING:
        line = re.sub(pattern, replacement, line)
    return line.strip()


def matches(shown, printed):
    """Return whether the lines are alike. "..." stands for any text in a line, and alone for any lines."""
    patterns = [".*".join(map(re.escape, shape_of(line).split("..."))) + "\n" for line in shown]
    pattern = "".join("(.*\n)*" if each == ".*\n" else each for each in patterns)
    return bool(re.fullmatch(pattern, "".join(shape_of(line) + "\n" for line in printed)))


class Reader:
    """It has one shell and one Python namespace, so that a snippet may use what an earlier one made.

    `stand_ins` maps text in the commands, such as a server's address, to what the test has in its place.
    """

    def __init__(self, stand_ins):
        self._stand_ins, self._namespace, self._processes = stand_ins, {}, []
        self._shell = self._start()

    def close(self):
        for process in self._processes:
            kill_group(process)

    def follow(self, block):
        if block.language == "python":
            self._run_python(block.text)
            return
        for command, shown in block.commands():
            if command.startswith("shardpress serve"):
                self._serve(command, shown)
            elif not command.startswith(NOT_RUN):
                self._run_command(command, shown)

    def _start(self):
        """The shell sees no GPU, as where the pages were written. `analyze` would wait for every kernel to compile."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 1}
        shell = spawn(["env", "CUDA_VISIBLE_DEVICES=", "bash", "-o", "pipefail"], **pipes)
        self._processes.append(shell)
        print(f'shardpress() {{ {shlex.quote(sys.executable)} -m shardpress "$@"; }}', file=shell.stdin)
        return shell

    def _run_command(self, command, shown):
        """It must fail if the page shows an error, and otherwise succeed."""
        for text, stand_in in self._stand_ins.items():
            command = command.replace(text, stand_in)
        print(f'{{ {command}\n}} </dev/null; echo "{END} $?"', file=self._shell.stdin)
        output, _, status = _read_until(self._shell, END).partition(END)
        assert bool(int(status)) == any(line.startswith("error:") for line in shown or []), f"{command}\n{output}"
        _compare(command, shown, output)

    def _serve(self, command, shown):
        """A service keeps its shell busy, so it gets another one, which its log stays out of."""
        shell = self._start()
        print(f"{{ {command}\n}} 2>service.log; exit", file=shell.stdin)
        _compare(command, shown, _read_until(shell, "Ready."))

    def _run_python(self, code):
        """A comment that starts with "->" shows exactly what its statement prints."""
        for statement in ast.parse(code).body:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(ast.Module([statement], []), "<the page>", "exec"), self._namespace)
            line = code.splitlines()[statement.end_lineno - 1]
            if shown := line.partition("# -> ")[2]:
                assert printed.getvalue().strip() == shown, f"{line}\n{printed.getvalue()}"


def _read_until(shell, text):
    output = ""
    while text not in output:
        line = shell.stdout.readline()
        assert line, f"the shell ended after:\n{output}"
        output += line
    return output


def _compare(command, shown, output):
    printed = PROGRESS.sub("", output).replace(str(Path.cwd()), SHOWN_FOLDER).splitlines()
    assert shown is None or matches(shown, printed), f"{command}\n{output}"
