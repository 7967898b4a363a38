"""Run the benchmarks, and write their figures to docs/benchmarks.md."""

import argparse
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import SECTIONS, page
from benchmarks.harness import Inputs, NotAvailable, apart, describe_machine, figures_of


def main() -> int:
    sections = [import_module(f"benchmarks.{name}") for name in SECTIONS]
    parts = {page.name_of(part): part for section in sections for part in section.PARTS}
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"parts: {', '.join(parts)}")
    parser.add_argument("data", type=Path, help="the folder of the data files that the page names")
    parser.add_argument("names", nargs="*", help="sections or parts to run; all by default")
    parser.add_argument("--referee", type=Path, help="the script that scores topics; see the page")
    parser.add_argument(
        "--release", type=Path, help="a checkout of release 0.1.0, which some parts run beside this one"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - {*SECTIONS, *parts}:
        parser.error(f"no such section or part: {', '.join(sorted(unknown))}")

    inputs, failed = Inputs(options.data, options.referee, options.release), False
    for name, part in parts.items():
        if options.names and not {name, name.partition(".")[0]} & set(options.names):
            continue
        print(f"{name}:", flush=True)
        began = time.perf_counter()
        try:
            page.write(sections, part, apart(figures_of, part, inputs), describe_machine())
        except NotAvailable as reason:
            print(f"  skipped, because {reason}. The page keeps its figures.")
        except Exception:  # an hour of other parts should not be lost to one
            traceback.print_exc()
            failed = True
        print(f"  ({time.perf_counter() - began:.0f} s)", flush=True)
    return failed


sys.exit(main())
