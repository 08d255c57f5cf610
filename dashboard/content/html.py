"""Filling the templates. Every value is escaped, unless it is `Markup` already."""

from datetime import UTC
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kernelgate.console import printable
from kernelgate.report.links import site_link

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent.with_name("templates")),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["site_link"] = site_link
TEMPLATES.filters["utc"] = lambda when: f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def render(template: str, **values: Any) -> Markup:
    return Markup(TEMPLATES.get_template(template).render(values))
