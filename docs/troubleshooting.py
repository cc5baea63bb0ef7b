"""Renders troubleshooting.md from the table of causes. Run it with `./inv docs`."""

from pathlib import Path

from tfcontainer.diagnosis.causes import BY_SYMPTOM

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Troubleshooting

<!-- Written by './inv docs' from tfcontainer/diagnosis/causes.py. Edit that file. -->

Run [`check`](checking.md) where the job runs, or [`explain`](checking.md#explain) on its log. Both
name a cause from this page, and `check` often prints a more exact fix. No fix here needs root.
"""


def render() -> str:
    lines = [INTRODUCTION]
    for symptom, causes in BY_SYMPTOM.items():
        lines += [f"## {symptom}", "", "| Cause | What it means | Fix |", "|---|---|---|"]
        for name, cause in causes.items():
            lines.append(f"| `{name}` | {_cell(cause.title)} | {_cell(cause.fix)} |")
        lines.append("")
    return "\n".join(lines)


def _cell(text: str) -> str:
    if text.startswith(("export ", "unset ", "sed ")) and " (" not in text:
        return f"`{text}`"
    return "".join("\\" + character if character in "\\*$~|" else character for character in text)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
