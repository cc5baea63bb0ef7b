#!/bin/bash
# Written by tfcontainer. Starts a Jupyter kernel in an image.
connection_file=$(readlink -f -- "$1")
set --

set -euo pipefail
runtime=$(command -v apptainer || command -v singularity || command -v /home/user/.cache/tfcontainer/apptainer-3a635e984c84/bin/apptainer) ||
    { echo "error: this node has no apptainer or singularity. Fix: load its module first." >&2; exit 127; }

# Takes SOURCE TARGET [ro]. --bind would split a path at a comma or a colon.
add_bind() {
    local source=$1 target=$2
    [[ $source == /* ]] || source=$PWD/$source
    [[ $target == /* ]] || target=$PWD/$target
    [[ -e $source ]] || { echo "error: cannot bind $source, which does not exist. [bind-source-missing]" >&2; exit 255; }
    if [[ $source == "$target" && $(readlink -f "$source") != "${source%/}" ]]; then
        # The container may see the link itself, which must lead somewhere.
        add_bind "$(readlink -f "$source")" "$(readlink -f "$source")" "${3-}"
    fi
    case ${target%/}/ in
    / | /bin/ | /etc/ | /lib/ | /lib64/ | /opt/ | /opt/tf/ | /sbin/ | /usr/ | /usr/bin/ | /usr/lib/ | /usr/lib64/)
        { echo "error: the host's $source would hide the image's own $target. [container-start-failed]" >&2; exit 255; } ;;
    esac
    if [[ $source$target != *[,:\"\\]* ]]; then
        options+=(--bind "$source:$target${3:+:ro}")
    else
        source=\"source=${source//\"/\"\"}\" target=\"destination=${target//\"/\"\"}\"
        options+=(--mount "type=bind,$source,$target${3:+,ro}")
    fi
}

# These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
options=(--no-privs --pwd "$(pwd -P)")

# Binds a host folder, unless it would hide the image's own.
show() {
    case $1/ in // | /bin/* | /etc/* | /lib/* | /lib64/* | /opt/* | /sbin/* | /usr/* | /dev/* | /proc/* | /run/* | /sys/*) return ;; esac
    add_bind "$1" "$1"
}
show "$(pwd -P)"
if [[ ${1-} == /* && -f $1 && $1 != "$(pwd -P)"/* ]]; then show "${1%/*}"; fi  # a script

[[ -d ${TMPDIR-} && $TMPDIR != *[,:\"\\]* ]] || unset TMPDIR  # cannot be bound
# Bind the node's scratch folders and their links' targets, unless one above is bound.
for scratch_name in TMPDIR SLURM_TMPDIR SLURM_SCRATCH SCRATCH SCRATCHDIR JOBSCRATCH \
    L_SCRATCH LOCAL_SCRATCH LOCALSCRATCH SNIC_TMP VSC_SCRATCH_NODE PBS_JOBFS; do
    for scratch_dir in ${!scratch_name:+"$(readlink -f "${!scratch_name}")" "${!scratch_name%/}"}; do
        above=$scratch_dir bound="${APPTAINER_BIND-} ${APPTAINER_BINDPATH-} ${SINGULARITY_BIND-} ${SINGULARITY_BINDPATH-}"
        until [[ $above != /* || " ${options[*]} $bound " =~ [\ :,]"$above"/?(:r[ow])?[\ ,] ]]; do above=${above%/*}; done
        [[ $above || ! -d $scratch_dir || $scratch_dir == / || $scratch_dir == *[,:\"\\]* ]] || options+=(--bind "$scratch_dir")
    done
done

[[ ! -e /home/user/project ]] || options+=(--bind /home/user/project)
[[ ! -e /etc/ssl/certs/ca-certificates.crt ]] || options+=(--bind /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro)

# The whole folder: a client may replace the file, or keep its sockets beside it.
add_bind "${connection_file%/*}" "${connection_file%/*}"

unset PYTHONPATH  # it is for the Jupyter server's Python
exec "$runtime" exec "${options[@]}" /home/user/project/tf.sif env TF_FORCE_GPU_ALLOW_GROWTH=true $'GREETING=a $b' /opt/tf/bin/tfcontainer-entrypoint /opt/tf/bin/tfcontainer-task \
    -- python3 -m ipykernel_launcher -f "$connection_file"
