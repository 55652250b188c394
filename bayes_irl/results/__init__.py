"""Results as plain data, with their files, text, plots and pages."""
