"""Records, tokenised once and kept on disk, read back as arrays."""
