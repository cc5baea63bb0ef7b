# shellcheck shell=sh
# Runs stopping.py, isolated from the working folder and the program's variables.

for tfc_python in /opt/tf/bin/python python python3; do
    if "$tfc_python" -ISc 'import sys; sys.exit(sys.version_info < (3, 7))' 2>/dev/null; then
        exec "$tfc_python" -ISBc 'import sys
sys.path.append(sys.argv[1])
from tfcontainer.node import stopping
stopping.main(*sys.argv[2:])' "${0%/*}/../.." "$@"
    fi
done
echo "error: to stop for a requeue, the image needs Python 3.7 or later. [check-cannot-run]" >&2
echo "  Fix: use another image, or leave out --requeue-signal." >&2
exit 1
