"""Entry point for `python -m retina_cli`."""

import sys

from retina_cli.main import main

if __name__ == "__main__":
    sys.exit(main())
