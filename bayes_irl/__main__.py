"""`python -m bayes_irl` is the `bayes-irl` command."""

import sys

from bayes_irl.cli import main

if __name__ == "__main__":
    sys.exit(main())
