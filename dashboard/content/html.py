"""Filling the templates. Every value is escaped, unless it is `Markup` already."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kernelgate.console import printable

SHARED_STYLE = Path(__file__).with_name("shared.css").read_text(encoding="utf-8")
TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent.with_name("templates")),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters["utc"] = lambda when: f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def age_of(moment: datetime, now: datetime) -> str:
    minutes = (now - moment).total_seconds() / 60
    if minutes < -5:
        return "in the future"
    if minutes < 120:
        return f"{max(minutes, 0):.0f} min ago"
    return f"{minutes / 60:.0f} h ago" if minutes < 48 * 60 else f"{minutes // 1440:.0f} days ago"


TEMPLATES.filters["age"] = age_of


def render(template: str, **values: Any) -> Markup:
    return Markup(TEMPLATES.get_template(template).render(values))
