"""`python -m lm` is the same as `lm`."""

import sys

from lm.cli import main

sys.exit(main())
