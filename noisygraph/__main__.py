"""`python -m noisygraph`, which is the same as the `noisygraph` command."""

import sys

from noisygraph.cli import main

if __name__ == "__main__":
    sys.exit(main())
