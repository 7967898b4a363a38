"""The figures' page. Each part has a block in it, which a run of that part replaces."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from benchmarks.figures import MET, MISSED, Figure

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
BLOCK = re.compile(r"<!-- (\S+) on (\d+) -->\n\n((?:\|.*\n)+)")
MACHINE = re.compile(r"^(\d+)\. (.*)", re.MULTILINE)
HEAD = """# Benchmarks

```console
python -m benchmarks DATA --referee REFEREE --release RELEASE
```

That command measures everything here and writes this page, in about four hours. `DATA` is the folder of the files that
the sections name. Names after it choose sections or parts, which `--help` lists. A part whose peer or file is absent is
skipped.

Nothing has been measured on a GPU. A comment above each table, in this page's source, numbers its machine among these:

{machines}

A peer runs in the same run as we do, and each part has a fresh process. Times leave out importing and compiling unless
they say otherwise. "Report ok" is the verdict of `fit.diagnose()`. Of {total} rows with a target, {met} meet it, and
the others are marked in bold.
"""


def name_of(part: Callable) -> str:
    return f"{part.__module__.rpartition('.')[2]}.{part.__name__}"


def table(figures: list[Figure]) -> str:
    used = [column for column in range(4) if any(figure[column] for figure in figures)]
    rows = Figure("", "Ours", "Peer", "Result"), *figures
    head, *body = (f"| {' | '.join(row[column] for column in used)} |\n" for row in rows)
    return "".join([head, "|---" * len(used) + "|\n", *body])


def write(sections: list[ModuleType], measured: Callable, figures: list[Figure], machine: str) -> None:
    before = PAGE.read_text(encoding="utf-8")
    numbered = dict(MACHINE.findall(before.partition("\n## ")[0]))
    blocks = {name: [numbered[number], rows] for name, number, rows in BLOCK.findall(before)}
    blocks[name_of(measured)] = [machine, table(figures)]
    texts, machines = [], {}
    for section in sections:
        title, _, text = inspect.getdoc(section).partition("\n\n")
        texts += [f"## {title.rstrip('.')}\n", *[f"{text}\n"] * bool(text)]
        for part in section.PARTS:
            if block := blocks.get(name_of(part)):
                number = machines.setdefault(block[0], len(machines) + 1)
                texts += [f"{inspect.getdoc(part)}\n", f"<!-- {name_of(part)} on {number} -->\n", block[1]]
    body = re.sub(r"(?<![\w-])-(?=\d)", "−", "\n".join(texts))
    met, missed = body.count(f": {MET} |"), body.count(f": {MISSED} |")
    listed = "\n".join(f"{number}. {machine}" for machine, number in machines.items())
    head = HEAD.format(machines=listed, met=met, total=met + missed)
    PAGE.write_text(f"{head}\n{body}", encoding="utf-8")
