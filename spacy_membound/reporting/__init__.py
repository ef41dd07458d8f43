"""The log, the logger and the report."""
