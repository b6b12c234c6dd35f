"""Time every method as a whole process, with its peak memory, beside OpenCV or scikit-image where they have it.

    python benchmarks/methods.py [--scene FILE [--guide FILE]] [--size 8192] [--rounds 1] [METHOD ...]

Without --scene it generates a four-band uint16 scene. Run it on an idle machine; it prints a Markdown table.
The equivalents read the whole scene, work band by band where that applies, and write a GeoTIFF of the same type.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import RSDEHAZE, measure
from scenes import generated

HERE = Path(__file__).resolve().parent
EQUIVALENT = [sys.executable, str(HERE / "method_equivalents.py")]
# Further rows for a method, by their parameter.
VARIANTS = {"match": ["mode=histogram"], "dcp-he": ["refine=gaussian", "scales=3"], "weather": ["kind=sand"]}


def cells(command: list, rounds: int) -> str:
    try:
        cost = measure(command, rounds)
    except RuntimeError as error:
        return f"{error} | |"
    return f"{cost.seconds:.1f} | {cost.cpu_seconds:.1f} | {cost.peak_mib:.0f}"


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    scene, guide, target = arguments.scene, arguments.guide, folder / "out.tif"
    if scene is None:
        scene, guide = (generated(kind, arguments.size) for kind in ("hazy", "clear"))
    listed = json.loads(subprocess.check_output([*RSDEHAZE, "methods", "--json"]))
    libraries = {} if arguments.alone else json.loads(subprocess.check_output(EQUIVALENT))
    print("| Method | Seconds | CPU seconds | Peak MiB | Equivalent | Seconds | CPU seconds | Peak MiB |")
    print("|---" * 8 + "|")
    for name in arguments.methods or [method["name"] for method in listed if method["name"] not in ("auto", "model")]:
        source = generated("cirrus", arguments.size) if name == "cirrus" and arguments.scene is None else scene
        command = [*RSDEHAZE, "run", source, target, "--method", name, "--overwrite", "-q", "-j", arguments.workers]
        command += ["--guide", guide] if name == "match" and guide else []
        for parameter in [None, *VARIANTS.get(name, [])]:
            label = f"{name} {parameter}" if parameter else name
            ours = cells(command + (["--param", parameter] if parameter else []), arguments.rounds)
            theirs = "| | |"
            if label in libraries:
                equivalent = [*EQUIVALENT, label, source, target, *([guide] if guide else [])]
                theirs = f"{libraries[label]} | {cells(equivalent, arguments.rounds)}"
            print(f"| `{label}` | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help="default: all")
    parser.add_argument("--scene", type=Path, help="uint16, with blue, green and red first")
    parser.add_argument("--guide", type=Path, help="a clear scene on its grid, for match")
    parser.add_argument("--size", type=int, default=8192, help="of the generated scene")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--alone", action="store_true", help="leave out the equivalents, which need several GiB")
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), Path(scratch))
