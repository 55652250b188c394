"""Formulas, functions, arrays and linear features in, one reward batch out."""
