import sys

from duplexlm.cli.main import main

sys.exit(main())
