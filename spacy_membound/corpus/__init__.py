"""The registered reader and batchers, long-document policies and order."""
