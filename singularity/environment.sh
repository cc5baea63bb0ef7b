# shellcheck shell=bash
# Apptainer and SingularityCE read this under `run`, `exec` and `shell`, after applying --env.
# By then they have hidden the host's variables in __exported_env__, one a line, to restore them
# later. Those that adapt.sh merges are taken from there, unless --env has set them.

if [ ! -e /opt/tf/etc/tfcontainer/adapt.sh ]; then
    echo "error: A folder of the host is bound over /opt, and hides the image's programs. [image-hidden]" >&2
    echo "  Fix: Bind the folders in /opt, and not /opt itself. If the site's settings bind it, give the" \
        "runtime --no-mount /opt. Job scripts do, but that takes Apptainer 1.1 or SingularityCE 3.10." >&2
    exit 255
fi

tfc_take_from_host() {
    # The loop's variable is global: up to Singularity 3.8.0, a loop cannot set a local one.
    local IFS=$'\n'
    set -o noglob
    for tfc_entry in ${__exported_env__-}; do
        case $tfc_entry in
        CUDA_HOME=* | CUDA_CACHE_MAXSIZE=* | XLA_FLAGS=* | \
            SSL_CERT_FILE=* | CURL_CA_BUNDLE=* | REQUESTS_CA_BUNDLE=*)
            # Each runtime escapes a newline in its own way. To XLA, a space is the same.
            tfc_entry=${tfc_entry//'\u000A'/ }
            test -v "${tfc_entry%%=*}" || export "${tfc_entry//'\n'/ }"
            ;;
        PYTHONPATH=/.tfcontainer-pythonpath:*) ;; # a script has done what follows
        PYTHONPATH=?*)
            # The first folder has Python put the host's behind the image's packages.
            test -v PYTHONPATH || export PYTHONPATH="/opt/tf/etc/tfcontainer/pythonpath:${tfc_entry#*=}"
            ;;
        NCCL_IB_DISABLE=* | NCCL_NET=*) test -v "${tfc_entry%%=*}" || export "${tfc_entry?}" ;;
        esac
    done
    set +o noglob
}

# An image converted from Docker has its defaults set by now, and they must not pass for the user's.
[[ ${CUDA_HOME-} != /opt/tf/cuda ]] || unset CUDA_HOME
[[ ${XLA_FLAGS-} != --xla_gpu_cuda_data_dir=/opt/tf/cuda ]] || unset XLA_FLAGS
tfc_take_from_host
# shellcheck source=/dev/null
. /opt/tf/etc/tfcontainer/adapt.sh

# A host module's PYTHONHOME stops the image's Python from starting. Empty means "do not restore".
PYTHONHOME=${PYTHONHOME-}

# shellcheck source=/dev/null
. /opt/tf/etc/tfcontainer/shell/enter.sh
# What `shell` starts, unless its --shell has named another.
SINGULARITY_SHELL=${SINGULARITY_SHELL:-$SHELL}
