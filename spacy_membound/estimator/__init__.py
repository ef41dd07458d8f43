"""A classifier by scikit-learn's conventions."""
