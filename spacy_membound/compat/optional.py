"""Packages that come with an extra, imported when first needed."""

import importlib
from types import ModuleType

from ..errors import ConfigError


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.split(".")[0].replace("_", "-")
        raise not_installed(package, extra=extra, purpose=purpose) from error


def not_installed(package: str, *, extra: str, purpose: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs {package}, which is not installed.",
        f'Run: pip install {package}   (or, in a clone: pip install ".[{extra}]")',
    )
