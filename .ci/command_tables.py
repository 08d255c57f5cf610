"""The tables of docs/reference.md, from the command line's own parser."""

import argparse
from collections import defaultdict

from kernelgate.cli import make_parser

Rows = list[list[str]]


def command_rows() -> Rows:
    return [
        [f"`{' '.join([name, *map(_usage, _required(parser))])}`", parser.description or ""]
        for name, parser in _commands().items()
    ]


def argument_rows() -> Rows:
    """Each argument once, with the commands that take it."""
    takers = defaultdict(list)
    for name, parser in _commands().items():
        for action in parser._actions:
            if action.dest != "help" and action.help:
                takers[_usage(action).strip("[]"), action.help].append(name)
    in_order = sorted(
        takers.items(), key=lambda item: (item[0][0][0] == "-", item[0][0].strip("-"))
    )
    return [
        [f"`{usage}`", ", ".join(names), text[0].upper() + text[1:].replace("*", r"\*")]
        for (usage, text), names in in_order
    ]


def _commands() -> dict[str, argparse.ArgumentParser]:
    (choice,) = (x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    return dict(choice.choices)


def _required(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if action.required or not action.option_strings]


def _usage(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    usage = " ".join(
        filter(None, [*action.option_strings, value, "..." if action.nargs == "+" else ""])
    )
    return f"[{usage}]" if action.nargs == "?" else usage
