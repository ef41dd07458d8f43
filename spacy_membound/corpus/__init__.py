"""The reader, batchers, long documents, splits and checks."""
