import sys

if not sys.flags.safe_path:
    del sys.path[0]  # a folder named `api` or `workers` in the current directory must not shadow ours

from d2po.cli import main

main()
