# shellcheck shell=sh
# The entrypoint for a third-party image, and the check for an earlier release's.
# The launcher binds this package into it.

export PYTHONNOUSERSITE="${PYTHONNOUSERSITE-1}" PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/.tfcontainer"
[ "$1" = check ] || exec "$@"
shift

for tfc_python in /opt/tf/bin/python python python3; do
    if "$tfc_python" -Ic 'import sys; sys.exit(sys.version_info < (3, 7))' 2>/dev/null; then
        # Isolated, so that nothing in the working folder can stand in for the checker.
        exec "$tfc_python" -IBc 'import runpy, sys
sys.path.insert(0, "/.tfcontainer")
runpy.run_module("tfcontainer.node", run_name="__main__")' "$@"
    fi
done
echo "error: check needs Python 3.7 or later, and this image has none on its PATH. [check-cannot-run]" >&2
echo "  Fix: pass --check off, and have your program make sure that it has a GPU." >&2
exit 1
