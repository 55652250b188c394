"""Run the code in the README and the manual, each page in a fresh folder and process.

    python benchmarks/docs.py LOGS [PAGE ...]

LOGS is a folder that holds the real logs as CSV files, at any depth. A page's blocks run in order:
`python` blocks in one namespace, and the `bayes-irl` commands of its `sh` blocks. A block with a
title is saved under that name first. A fragment that cannot run alone is fenced as `py`.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def script(page):
    """The page as one Python program."""
    lines = []
    for language, title, body in FENCE.findall(page.read_text()):
        if title:
            lines.append(f"__import__('pathlib').Path({title!r}).write_text({body!r})")
        elif language == "python":
            lines.append(body)
        elif language == "sh":
            for command in re.findall(r"^bayes-irl .*", body, re.MULTILINE):
                lines.append(f"__import__('subprocess').run({command!r}, shell=True, check=True)")
    return "\n".join(lines)


def run(page, logs):
    with tempfile.TemporaryDirectory() as folder:
        for log in logs.rglob("*.csv"):
            shutil.copy(log, folder)
        for shipped in ("examples", "models"):
            shutil.copytree(ROOT / shipped, Path(folder, shipped))
        Path(folder, "page.py").write_text(script(page))
        return subprocess.run([sys.executable, "page.py"], cwd=folder, check=False).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", type=Path)
    parser.add_argument("pages", type=Path, nargs="*")
    given = parser.parse_args()
    failed = []
    for page in filter(
        script, given.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    ):
        print(f"\n===== {page.name}", flush=True)
        began = time.perf_counter()
        if run(page, given.logs):
            failed.append(page.name)
        print(f"===== {page.name}: {time.perf_counter() - began:.0f} s", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
