"""Every use of a private spaCy or thinc name, and optional imports."""
