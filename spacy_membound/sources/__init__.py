"""One module per input format: files in, records out."""
