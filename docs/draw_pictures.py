"""Draw the picture on each model's page from the page's first example, and print whether its report is ok.

Run it as `python docs/draw_pictures.py`, or name some pages: `python docs/draw_pictures.py mixtures topics`.
"""

import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent
MAX_WIDTH, MAX_DPI = 900, 90


def draw(page: Path) -> None:
    example = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)[0]
    exec(example, names := {})
    figure, png = plt.gcf(), io.BytesIO()
    figure.savefig(png, dpi=min(MAX_DPI, MAX_WIDTH / figure.get_figwidth()), bbox_inches="tight")
    plt.close("all")
    with_palette = Image.open(png).convert("RGB").quantize(256)  # a third of the size
    with_palette.save(DOCS / "static" / f"{page.stem}.png", optimize=True)
    report = names["fit"].diagnose()
    print(f"{page.name}: {'ok' if report.ok else report}", flush=True)


if __name__ == "__main__":
    plt.switch_backend("agg")
    illustrated = [page for page in DOCS.glob("*.md") if f"(static/{page.stem}.png)" in page.read_text("utf-8")]
    for page in [DOCS / f"{name}.md" for name in sys.argv[1:]] or sorted(illustrated):
        draw(page)
