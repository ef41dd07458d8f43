"""HTML pages from templates. Every value is escaped, since most are the user's own text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

ENVIRONMENT = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: Any) -> str:
    """`template` is a path in this package, such as "reporting/report.html"."""
    return ENVIRONMENT.get_template(template).render(values)
