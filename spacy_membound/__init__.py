"""Train spaCy text classifiers on long documents inside one memory budget."""

from .errors import BudgetError, ConfigError, DataError, MemboundError

__version__ = "0.1.0"
__all__ = ["BudgetError", "ConfigError", "DataError", "MemboundError"]
