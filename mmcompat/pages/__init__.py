"""Self-contained HTML pages, in which users' text stays text."""

from __future__ import annotations

from typing import Any

import jinja2

from mmcompat.text import printable


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mmcompat.pages", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(**values)
