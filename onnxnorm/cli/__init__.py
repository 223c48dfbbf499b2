"""The `onnxnorm` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import os
import sys

import typer

from ..support.errors import OnnxNormError
from .benchmarking import bench
from .console import complain
from .converting import convert, restore, verify
from .deploying import build_library, info

app = typer.Typer(
    help="Makes ONNX models run faster on ONNX Runtime's CPU provider.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (convert, verify, restore, bench, build_library, info):
    app.command()(command)


def main() -> None:
    # onnxruntime would report every session that a command makes, and leave a file in the temporary folder.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        app(prog_name="onnxnorm")
    except OnnxNormError as error:
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except MemoryError:
        complain("out of memory")
    sys.exit(1)
