"""Gives ``python -m fastvrf`` the command's settings, which must be made before torch is imported.

Python imports the package, and so torch, before it runs ``__main__.py``.
"""

import sys

# While Python looks for the module of `-m`, that flag stands in `argv` in the module's place.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("fastvrf", "-mfastvrf"):
    from _fastvrf_command import limit_spinning

    limit_spinning()
