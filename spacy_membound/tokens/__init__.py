"""Text to token arrays: the tokenizer, word attributes, and Docs at the edge."""
