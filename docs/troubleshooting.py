"""Renders troubleshooting.md from the table of causes. Run it with `./inv docs`."""

from pathlib import Path

from tfcontainer.diagnosis.causes import Cause, Kind

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Troubleshooting

<!-- Written by './inv docs' from tfcontainer/diagnosis/causes.py. Edit that file. -->

Run [`check`](checking.md) where the job runs, or [`explain`](checking.md#explain) on its log. Both
name a cause from this page, and `check` often prints a more exact fix. No fix here needs root.
"""


def render() -> str:
    lines = [INTRODUCTION]
    for kind in Kind:
        lines += [f"## {kind.value}", "", "| Cause | What it means | Fix |", "|---|---|---|"]
        for cause in Cause:
            if cause.entry.kind is kind:
                lines.append(f"| `{cause}` | {_cell(cause.summary)} | {_cell(cause.fix)} |")
        lines.append("")
    return "\n".join(lines)


def _cell(text: str) -> str:
    if text.startswith(("export ", "unset ", "sed ")) and " (" not in text:
        return f"`{text}`"
    return "".join("\\" + character if character in "\\*$~|" else character for character in text)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
