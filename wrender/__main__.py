"""`python -m wrender` is the `wrender` command."""

import sys

from wrender.cli import main

sys.exit(main())
