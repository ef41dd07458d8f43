"""`python -m spacy membound`: one thin module per command.

spaCy imports this package for each of its own commands, so heavy imports stay inside
the functions that need them.
"""
