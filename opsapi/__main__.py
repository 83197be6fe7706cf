"""``python -m opsapi``."""

import sys

from opsapi.cli import main

if __name__ == "__main__":
    sys.exit(main())
