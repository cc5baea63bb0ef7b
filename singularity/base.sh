# shellcheck shell=sh
# The image's env/99-base.sh. A runtime applies --env just after it reads the file of that name.

# --nv puts the driver's libraries there.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
export PS1="${PS1:-Apptainer> }"
