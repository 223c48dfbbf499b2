"""Times onnxnorm's operators, functions and converted models beside their peers.

python -m benchmarks --write                      # everything, into docs/performance.md and .csv
python -m benchmarks norms linear -k 512x768 --threads 1 --peers none
python -m benchmarks linear --target avx2
"""

import argparse
import os
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SECTIONS = ("norms", "linear", "functions", "models", "conv", "int8", "padded", "decoder")
PEERS = ("openvino", "torch", "mnn", "ctranslate2", "onnxruntime-genai", "llama-cpp-python")

# onnxruntime has no such switch.
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def parse_arguments() -> argparse.Namespace:
    def counts(text: str) -> list[int]:
        return [int(count) for count in text.split(",")]

    def peers(text: str) -> list[str]:
        return [] if text == "none" else text.split(",")

    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(SECTIONS)}")
    add("-k", type=re.compile, default="", dest="pattern", metavar="REGEX", help="only the cases that match")
    add("--threads", type=counts, default="1,2", metavar="N,...", help="default: %(default)s")
    add("--peers", type=peers, default=",".join(PEERS), metavar="NAME,...", help="%(default)s or none")
    add("--target", help="onnxnorm's CPU target, such as avx2; default: the best for this CPU")
    add(
        "--budget", type=float, default=0.6, metavar="SECONDS", help="per operator case; default: %(default)s"
    )
    add("--models", type=Path, default=ROOT / "models/real", metavar="FOLDER", help="from models/fetch.py")
    add(
        "--write",
        type=Path,
        nargs="?",
        const=ROOT / "docs/performance.md",
        dest="page",
        help="update the page",
    )
    arguments = parser.parse_args()
    if unknown := (set(arguments.sections) - set(SECTIONS)) | (set(arguments.peers) - set(PEERS)):
        parser.error(f"there is no section or peer called {', '.join(sorted(unknown))}")
    arguments.sections = arguments.sections or SECTIONS
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The libraries read these as they load. A forced core type would handicap NumPy.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if arguments.target == "avx2":
        os.environ.update(HELD_TO_AVX2)

    from .run import run

    run(**vars(arguments))


if __name__ == "__main__":
    main()
