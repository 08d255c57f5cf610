"""Pieces of HTML that both pages have. Users' text goes in through `safe`."""

from collections.abc import Iterable
from datetime import UTC, datetime

from kernelgate.dashboard.content.columns import safe
from kernelgate.gate.judgement import Status


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f'<p class="note">{safe(line)}</p>' for line in lines if line)


def banner(status: Status, content: str) -> str:
    return f'<div class="banner {status.name.lower()}">{content}</div>'


def moment(when: datetime) -> str:
    """The page's script turns it into an age, which only the reader's clock can tell."""
    return f'<time datetime="{when.isoformat()}">{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC</time>'
