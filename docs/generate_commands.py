"""Rewrite the reference in commands.md from the commands' own help. Run it after changing one."""

import inspect
from collections import Counter
from pathlib import Path

import click

from fgbr_cli.cli.main import COMMANDS, group

PAGE = Path(__file__).with_name("commands.md")
MARKER = "<!-- The rest is written by generate_commands.py. -->\n"


def build_page() -> str:
    root = click.Context(group, info_name="fgbr")
    contexts = [click.Context(group.get_command(root, name), root, name) for name in COMMANDS]
    uses = Counter(row for context in contexts for row in _list_option_rows(context))
    shared = [row for row, count in uses.items() if count > 2]
    parts = [PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER, "## Shared options\n"]
    parts.append(_format_table(shared))
    for context in contexts:
        rows = _list_option_rows(context)
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        parts += [f"## {context.command_path}\n", f"```text\n{usage}\n```\n"]
        parts += map(_format_paragraph, inspect.cleandoc(context.command.help).split("\n\n"))
        if own := [row for row in rows if row not in shared]:
            parts.append(_format_table(own))
        if names := [f"`{_get_long_name(row[0])}`" for row in rows if row in shared]:
            parts.append(f"Shared options: {', '.join(names)}.\n")
    return "\n".join(parts)


def _list_option_rows(context: click.Context) -> list[tuple[str, str]]:
    options = (param for param in context.command.params if isinstance(param, click.Option))
    return [row for option in options if (row := option.get_help_record(context))]


def _get_long_name(spelling: str) -> str:
    return next(word for word in spelling.split() if word.startswith("--"))


def _format_paragraph(text: str) -> str:
    return f"```text\n{text[2:]}\n```\n" if text.startswith("\b\n") else f"{text}\n"


def _format_table(rows: list[tuple[str, str]]) -> str:
    cells = [[cell.replace("|", r"\|").replace("  ", " ") for cell in row] for row in rows]
    return "| Option | Meaning |\n|---|---|\n" + "".join(f"| `{a}` | {b} |\n" for a, b in cells)


if __name__ == "__main__":
    PAGE.write_text(build_page(), "utf-8")
