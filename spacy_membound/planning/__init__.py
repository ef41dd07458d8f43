"""A model, corpus statistics and a budget in, a plan out."""
