"""What users may rely on is listed in `public_interface.txt`, so that no change to it goes unnoticed."""

import dataclasses
import enum
import importlib
import inspect
import json
import re
from argparse import SUPPRESS
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import distributed
import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress import cli
from shardpress.api import doctor
from shardpress.cli.flags import COMMANDS
from shardpress.cluster.dask_internals import Gpu
from shardpress.cluster.scheduler.event_log import EventLog
from shardpress.codecs.filters import FILTERS
from shardpress.codecs.registry import CODECS
from shardpress.engine.auto import PREFERENCES
from shardpress.engine.progress import Progress
from shardpress.engine.stages import STAGES
from shardpress.integrations.chunked.reports import ReadReport, Route
from shardpress.integrations.convert.reports import ConvertReport, VariableReport
from shardpress.integrations.cusparselt.library import Algorithm
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import ZarrWriteReport
from shardpress.operations.analyze import analysis, curves
from shardpress.operations.compress.rounds import Round
from shardpress.service import serve
from shardpress.service.monitor.figures import JobFigures, Overview
from shardpress.service.monitor.metrics import metrics_of
from shardpress.service.settings import Settings
from tests.support import files

LISTING = Path(__file__).with_name("public_interface.txt")
PACKAGE = Path(sp.__file__).parent

MODULES = (
    "shardpress",
    "shardpress.cuda",
    "shardpress.sparse24",
    "shardpress.integrations.cusparselt",
    "shardpress.integrations.safetensors",
)
CALLED_BY_USERS = ("Batch", "Output", "Plan", "Reader", "Writer")
PROTOCOLS = ("__array__", "__bytes__", "__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")
# These have no underscore because other modules of ours use them. No page describes them.
INTERNAL = {
    "blob_info.tile",
    "entry.digest",
    "entry.extents",
    "entry.group",
    "entry.has_mode",
    "entry.is_sparse",
    "entry.link",
    "entry.offset",
    "entry.owner",
    "entry.stamp",
    "entry.tree",
    "entry.xattrs",
    "Image.is_relocatable",
    "Image.name",
    "kernel.library",
    "kernel.name",
    "route.cpu_up_to",
    "to_zarr_report.dataset",
    "to_zarr_report.entries",
    "to_zarr_report.format",
}
RUNNING_JOB = JobRecord("id", "compress", "ds", 0.0, "running", Progress(1, 2, 1, 1.0))


def signature_of(function):
    """Without annotations, which may change."""
    parameters = inspect.signature(function).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if not re.match(r"self$|_", each.name)]
    return str(inspect.Signature(kept))


def attributes_of(kind):
    """Those that our own code declares, defines or assigns."""
    names = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("shardpress")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(init := vars(base).get("__init__")) and not dataclasses.is_dataclass(base):
            names |= set(re.findall(r"\bself\.(\w+)(?=(?:, self\.\w+)*(?::.*)? = )", inspect.getsource(init)))
    return {name for name in names if not name.startswith("_") or name in PROTOCOLS}


def describe_members(label, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{label}.{member.name} = {member.value}" for member in kind)
        return
    for name in sorted(attributes_of(kind)):
        if f"{label}.{name}" not in INTERNAL:
            member = getattr(kind, name, None)
            yield f"{label}.{name}{signature_of(member) if callable(member) else ''}"


def describe_class(module, name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if base.__name__ in (*sp.__all__, "ValueError", "LookupError")]
    call = signature_of(kind) if name in CALLED_BY_USERS else ""
    yield f"class {module}.{name}{call}{': ' * bool(bases)}{', '.join(bases)}"
    yield from describe_members(name, kind)


def python_names():
    return names_in(MODULES)


def torch_names():
    """The methods that PyTorch calls are PyTorch's to change."""
    dcp = pytest.importorskip("torch.distributed.checkpoint")
    theirs = {"checkpoint_id", *dir(dcp.StorageReader), *dir(dcp.StorageWriter), *dir(dcp.staging.AsyncStager)} - {
        "close"
    }
    lines = names_in(["shardpress.integrations.torch_checkpoint"])
    return (line for line in lines if re.split("[.(]", line)[1] not in theirs)


def file_system_names():
    """Its methods are fsspec's."""
    kind, module = fsspec.get_filesystem_class("shardpress"), importlib.import_module("shardpress.integrations.fsspec")
    assert [getattr(module, name) for name in module.__all__] == [kind]
    yield f"{kind.protocol}:// is {module.__name__}.{kind.__name__}{signature_of(kind.__init__)}"
    yield from (f"{kind.__name__}.{name}" for name in sorted(attributes_of(kind) - set(dir(fsspec.AbstractFileSystem))))


def names_in(modules):
    for module in map(importlib.import_module, modules):
        for name in sorted(module.__all__):
            if inspect.isclass(value := getattr(module, name)):
                yield from describe_class(module.__name__, name, value)
            else:
                yield f"{module.__name__}.{name}{signature_of(value) if callable(value) else ''}"


def python_results():
    """The classes' own names are not public, so each goes by its role."""
    job = sp.submit(np.arange(3), "ds", device="cpu")
    dataset = job.result()
    kinds = {
        "progress": type(job.progress),
        "entry": type(dataset.entry("data")),
        "stored_array": type(dataset["data"]),
        "blob_info": type(sp.inspect(sp.encode(b""))),
        "to_zarr_report": ZarrWriteReport,
        "from_zarr_report": ReadReport,
        "route": Route,
        "algorithm": Algorithm,
    }
    for label, kind in kinds.items():
        yield from describe_members(label, kind)


def cuda_results():
    pytest.importorskip("cupy")
    module = importlib.import_module("shardpress.cuda.kernel_library")
    yield from describe_members("library", module.KernelLibrary)
    yield from describe_members("kernel", module.LibraryKernel)


def choices():
    for name, kind in sorted(CODECS.items()):
        options = sp.get_codec(name).to_dict()["options"]
        assert attributes_of(kind) == attributes_of(sp.Codec) | set(options)
        yield f"codec {name}({', '.join(f'{option}={default!r}' for option, default in sorted(options.items()))})"
    yield from (f"filter {name}" for name in sorted(FILTERS))
    yield from (f"prefer {name}" for name in sorted(PREFERENCES))
    sources = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    yield from (f"variable {name}" for name in sorted(set(re.findall(r'"(SHARDPRESS_\w+)"', sources))))


def describe_flag(names, details):
    if not names[0].startswith("-"):
        nargs = details.get("nargs")
        return details["metavar"] + "..." * (nargs in ("*", "+")) + " (required)" * (nargs in (None, "+"))
    words = sorted(names, key=len, reverse=True)
    if "metavar" in details:
        default = details.get("default")
        words.append(f"{'|'.join(details['choices'])}={default}" if default == "auto" else "VALUE")
        words[-1] += f"={default}" * (default not in (None, "auto"))
    return " ".join(words) + "..." * (details.get("action") == "append") + " (required)" * ("required" in details)


def commands(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.run(["--version"])
    assert capsys.readouterr().out == f"shardpress {sp.__version__}\n"
    yield from ("shardpress", "shardpress --version")
    for name, command in sorted(COMMANDS.items()):
        shown = [describe_flag(names, details) for names, details in command.flags if details["help"] != SUPPRESS]
        yield " ".join([name, *(text for text in shown if not text.startswith("-"))])
        yield from sorted(f"{name} {text}" for text in shown if text.startswith("-"))


def json_of(capsys, command):
    capsys.readouterr()
    with suppress(sp.DamageError, sp.StorageError):
        cli.run([*command.split(), "--json"])
    return json.loads(capsys.readouterr().out)


def fields_in(label, value):
    if isinstance(value, list):
        yield from dict.fromkeys(line for item in value for line in fields_in(f"{label}[]", item))
    elif isinstance(value, dict) and value:
        yield f"{label}: {' '.join(sorted(value))}"
        yield from (line for key in sorted(value) for line in fields_in(f"{label}.{key}", value[key]))


def json_fields(capsys, monkeypatch):
    """A report's attributes are these fields too."""
    run = partial(json_of, capsys)
    files.write(Path(), {"data": b"data" * 100})
    for label, dest in (("", "ds"), (" file", "data.zst")):
        yield from fields_in(f"compress{label}", run(f"compress data -o {dest} --device cpu"))
        yield from fields_in(f"decompress{label}", run(f"decompress {dest} -o {dest}.out --device cpu"))
        yield from fields_in(f"verify{label}", run(f"verify {dest} --device cpu"))
    yield from fields_in("repair", run("repair ds --device cpu"))
    files.write(Path(), {"other": b""})
    files.flip(*files.shards_of("ds"), 10)
    failure = run("verify ds --against other --device cpu")
    yield from fields_in("verify.damage", failure["damage"])
    yield from fields_in("verify.differences", failure["differences"])

    for name in ("data", "other"):
        run(f"compress {name} -o kept --snapshot {name} --device cpu")
    yield from fields_in("snapshots", run("snapshots kept"))
    yield from fields_in("diff", run("diff kept data other --device cpu"))
    yield from fields_in("remove", run("remove kept data --device cpu"))
    yield from fields_in("forget", run("forget kept data --device cpu"))
    files.write(Path(), {"busy/log": b"log", "busy/rest": b"rest"})
    with monkeypatch.context() as patch:
        patch.setattr(Round, "unsettled", lambda round, *_: round.sources.names.among({"busy/log"}))
        patch.setattr("shardpress.operations.compress.rounds.ROUNDS", 1)
        yield from fields_in("compress.skipped", run("compress busy -o busy.sp --device cpu")["skipped"])

    sp.compress({"k" * 300: np.arange(3)}, "long", device="cpu")
    yield from fields_in("decompress.refused", run("decompress long -o long.out --device cpu")["refused"])
    sp.compress(np.arange(3), "array", filters=["delta"], device="cpu")
    yield from fields_in("info", run("info array --shards"))
    yield from fields_in("ls", run("ls array"))
    yield from fields_in("jobs[]", RUNNING_JOB.to_dict())
    yield from fields_in("serve --check", run("serve --check"))

    # In earnest, these two would compile every codec.
    monkeypatch.setattr(doctor, "run_checks", lambda: [doctor.Check("cpu", "ok", "")])
    yield from fields_in("doctor", run("doctor"))
    levels = {"": analysis.Analysis, ".groups[]": analysis.GroupAnalysis, ".groups[].results[]": analysis.Result}
    for path, kind in levels.items():
        yield from fields_in(f"analyze{path}", dict.fromkeys(attributes_of(kind)))
    of_variables = {"analyze.variables[]": curves.Curve, "analyze.variables[].points[]": curves.Point}
    for label, kind in (of_variables | {"convert": ConvertReport, "convert.variables[]": VariableReport}).items():
        yield from fields_in(label, dict.fromkeys(field.name for field in dataclasses.fields(kind)))


def service(monkeypatch):
    """Its cluster is in this process, which starts much sooner."""

    def launched(settings, security, log_level, plugin):
        options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        return distributed.Client(n_workers=1, scheduler_kwargs={"plugins": [plugin]}, **options)

    monkeypatch.setattr(serve, "launched", launched)
    with serve.serving(Settings(device="cpu", state_directory=str(Path.cwd() / "state"))) as (facts, _):
        yield from fields_in("serve", facts)
    yield from (f"route {urlsplit(facts[name]).path}" for name in ("dashboard", "metrics"))

    worker = SimpleNamespace(name="0", is_usable=True, totals={}, rate=0.0, gpu=Gpu(0.0, 0, 0))
    families = metrics_of(Overview([RUNNING_JOB], [], {"id": JobFigures()}, [worker], EventLog()))
    for family in sorted(families, key=lambda family: family.name):
        name, labels, *_ = family.samples[0]
        yield f"{family.type} {name}{{{', '.join(sorted(labels))}}}"
    yield f"stages: {' '.join(STAGES)}"


def device_header():
    """It reads the declarations as clang-format lays them out: members two spaces in, and all else at the margin."""
    text = "".join(path.read_text() for path in sorted(Path(sp.include_dir()).rglob("*.cuh")))
    text = re.sub(r"(?ms)^namespace (\S*detail) \{$(.*?)^\}  // namespace \1$", _public_base, text)
    text = re.sub(r"(?ms)//[^\n]*|^ (private|protected):$.*?(?=^ public:|^\};)|^struct __\w+;", "", text)
    yield from sorted(set(re.findall(r"(?m)^(?:struct |class |using shardpress::)(?!Coder\b)(\w+)", text)))
    for owner, body in sorted(re.findall(r"(?ms)^class (\w+)(.*?)^\};", text)):
        declarations = "\n".join(re.findall(r"(?m)^  \S.*", body.partition(" public:")[2]))
        members = re.findall(r"using (\w+) =|\b([A-Z_]+) = |static [\w ]+ (\w+)\(", declarations)
        yield f"{'Encoder and Decoder' if owner == 'Coder' else owner}: {' '.join(sorted(map(''.join, members)))}"
    types = "".join(path.read_text() for path in sorted(PACKAGE.glob("codecs/primitives/*.cuh")))
    for name, member in (("enum class Status", r"(\w+) = \d"), ("struct Result", r"(\w+);")):
        body = re.search(rf"(?ms)^{name} [^\n]*\{{$(.*?)^\}};", types)[1]
        yield f"{name.split()[-1]}: {' '.join(re.findall(member, body))}"


def _public_base(detail):
    """Of all that is in `detail`, users see only the base of `Encoder` and `Decoder`."""
    return "".join(re.findall(r"(?ms)^class Coder .*?^\};\n", detail[2]))


SECTIONS = [python_names, torch_names, file_system_names, python_results, cuda_results]
SECTIONS += [choices, commands, json_fields, service, device_header]


@pytest.mark.parametrize("section", SECTIONS)
def test_it_is_as_listed(section, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = section(*map(request.getfixturevalue, inspect.signature(section).parameters))
    listed = LISTING.read_text().partition(f"\n[{section.__name__}]\n")[2].partition("\n\n")[0]
    assert "\n".join(found) == listed.strip()
