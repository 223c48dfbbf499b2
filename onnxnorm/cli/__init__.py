"""The `onnxnorm` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys
from typing import Annotated

import typer

from .. import __version__
from ..support.errors import OnnxNormError
from .benchmarking import bench
from .console import complain, say
from .converting import convert, restore, verify
from .deploying import build_library, cache, info

app = typer.Typer(
    help="Makes ONNX models run faster on ONNX Runtime's CPU provider.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (convert, verify, restore, bench, build_library, cache, info):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"onnxnorm {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # onnxruntime would report every session that a command makes, and leave a file in the temporary folder.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows takes only the local code page
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="onnxnorm")
    except OnnxNormError as error:
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except MemoryError:
        complain("out of memory")
    sys.exit(1)
