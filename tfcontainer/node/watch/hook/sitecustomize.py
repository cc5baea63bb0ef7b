"""Any Python that the watched program starts imports this, so it keeps to Python 2's syntax.

It loads the hook, and then makes way for the `sitecustomize` that it has hidden, if there is one.
"""

import os
import sys

if __name__ == "sitecustomize":
    if sys.version_info >= (3, 7):  # noqa: UP036
        for part in ("_tfcontainer_output", "_tfcontainer_hook"):
            try:
                __import__(part).install()
                del sys.modules[part]  # or Python would empty it at exit, while it is still in use
            except Exception:
                pass
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
