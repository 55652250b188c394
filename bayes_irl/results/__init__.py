"""Results as plain data, with their files, text, plots and pages."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["plots"])[0]
