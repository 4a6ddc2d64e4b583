"""`python -m dim_zoo` is the `dim-zoo` command."""

import sys

from dim_zoo.cli import main

sys.exit(main())
