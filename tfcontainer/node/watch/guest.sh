# shellcheck shell=sh
# Starts the host's watcher in an image that has none. The launcher binds this package into it.

for tfc_python in /opt/tf/bin/python python python3; do
    if "$tfc_python" -ISc 'import sys; sys.exit(sys.version_info < (3, 7))' 2>/dev/null </dev/null; then
        # Isolated, so that neither the working folder nor the image can stand in for the watcher.
        exec "$tfc_python" -ISBc 'import sys
sys.path.insert(0, "/.tfcontainer")
import tfcontainer.node.watch.__main__' "$@"
    fi
done
echo "watch| This run is not watched: the image has no Python 3.7 or later on its PATH." >&2
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
