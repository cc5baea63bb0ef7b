# shellcheck shell=sh
# Keeps the user's settings where they work in the container, and replaces them where they do not.
# Apptainer's built-in shell reads this at every start, so it calls no other program, but to judge
# a ptxas that is not the image's.

# --nv puts the driver's libraries here, and a user's own LD_LIBRARY_PATH must not hide them.
case :${LD_LIBRARY_PATH-}: in
:/.singularity.d/libs:/.singularity.d/libs:) LD_LIBRARY_PATH=/.singularity.d/libs ;;
*:/.singularity.d/libs:*) ;;
*) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs" ;;
esac

tfc_own_ptxas=/opt/tf/cuda/bin/ptxas
tfc_unsound_ptxas=

# Whether XLA may compile with this ptxas, by the rule that `check` has. If not, the log says why.
# One start reads this file up to three times, so an answer is kept.
tfc_is_sound_ptxas() {
    # shellcheck disable=SC3013  # every sh in use has -ef
    if [ "$1" -ef "$tfc_own_ptxas" ]; then return 0; fi
    case $1 in
    "${TFCONTAINER_SOUND_PTXAS-}") return 0 ;;
    "$tfc_unsound_ptxas") return 1 ;;
    esac
    # The answer is a word, as SingularityCE's shell loses the exit status of a substitution.
    tfc_answer=$(/opt/tf/bin/python -I -m tfcontainer.node.host_ptxas "$1" </dev/null 2>/dev/null) ||
        tfc_answer=
    if [ "$tfc_answer" = sound ]; then
        export TFCONTAINER_SOUND_PTXAS="$1"
        return 0
    fi
    tfc_unsound_ptxas=$1
    printf 'note: %s That toolkit is not used.\n' "${tfc_answer:-$1 could not be tried.}" >&2
    return 1
}

tfc_is_toolkit() { [ -d "$1/nvvm/libdevice" ]; }

# With a toolkit that has no ptxas, XLA takes the one on PATH.
tfc_is_sound_toolkit() {
    tfc_is_toolkit "$1" || return 1
    [ ! -e "$1/bin/ptxas" ] || tfc_is_sound_ptxas "$1/bin/ptxas"
}

# Up to TensorFlow 2.15, XLA prefers the ptxas on PATH to that of its data folder.
tfc_hide_unsound_ptxas_on_path() {
    [ -e "$tfc_own_ptxas" ] || return 0
    tfc_rest=${PATH-}:
    while [ -n "$tfc_rest" ]; do
        tfc_ptxas=${tfc_rest%%:*}/ptxas tfc_rest=${tfc_rest#*:}
        if [ -f "$tfc_ptxas" ]; then
            tfc_is_sound_ptxas "$tfc_ptxas" || export PATH="/opt/tf/cuda/bin:$PATH"
            return 0
        fi
    done
}

# XLA reads an XLA_FLAGS that does not start with -- as the name of a file of flags.
tfc_inline_flag_file() {
    [ -f "${XLA_FLAGS-}" ] || return 0
    tfc_file=$XLA_FLAGS XLA_FLAGS=
    while read -r tfc_line || [ -n "$tfc_line" ]; do
        XLA_FLAGS=${XLA_FLAGS:+$XLA_FLAGS }$tfc_line
    done <"$tfc_file"
}

# XLA ignores CUDA_HOME, and obeys the last data folder in XLA_FLAGS. Drop those that are unusable.
tfc_point_xla_at_a_toolkit() {
    tfc_flag=--xla_gpu_cuda_data_dir=
    while [ "${XLA_FLAGS#*"$tfc_flag"}" != "$XLA_FLAGS" ]; do
        tfc_rest=${XLA_FLAGS##*"$tfc_flag"}
        case $tfc_rest in
        \"*) tfc_rest=${tfc_rest#?} tfc_dir=${tfc_rest%%\"*} tfc_quote=\" ;;
        \'*) tfc_rest=${tfc_rest#?} tfc_dir=${tfc_rest%%\'*} tfc_quote=\' ;;
        *) tfc_dir=${tfc_rest%%[[:space:]]*} tfc_quote= ;;
        esac
        if tfc_is_sound_toolkit "$tfc_dir"; then return 0; fi
        tfc_rest=${tfc_rest#"$tfc_dir"}
        tfc_rest=${tfc_rest#"$tfc_quote"}
        XLA_FLAGS=${XLA_FLAGS%"$tfc_flag"*}${tfc_rest# }
    done
    case $CUDA_HOME in
    *[[:space:]]*) tfc_dir=\"$CUDA_HOME\" ;;
    *) tfc_dir=$CUDA_HOME ;;
    esac
    XLA_FLAGS=${XLA_FLAGS% }
    XLA_FLAGS=${XLA_FLAGS:+$XLA_FLAGS }$tfc_flag$tfc_dir
}

if tfc_is_toolkit /opt/tf/cuda; then
    tfc_is_sound_toolkit "${CUDA_HOME-}" || CUDA_HOME=/opt/tf/cuda
    XLA_FLAGS=${XLA_FLAGS-}
    tfc_inline_flag_file
    tfc_point_xla_at_a_toolkit
    tfc_hide_unsound_ptxas_on_path
    export CUDA_HOME XLA_FLAGS
    if [ -n "$tfc_unsound_ptxas" ]; then
        printf 'note: Using CUDA_HOME=%s and %s\n' "$CUDA_HOME" "$tfc_flag$tfc_dir" >&2
    fi
    # For a GPU that is newer than the build, the driver compiles more than it keeps by default.
    export CUDA_CACHE_MAXSIZE="${CUDA_CACHE_MAXSIZE:-4294967296}"
fi

# NCCL takes InfiniBand or RoCE wherever it finds them, and then fails if it cannot lock memory.
# It reads 01 as 1. That spelling marks the setting as ours, to be judged again if the limit rises.
tfc_avoid_unusable_fabric() {
    [ "${NCCL_IB_DISABLE-}" != 01 ] || unset NCCL_IB_DISABLE
    [ -d /opt/tf/etc/libibverbs.d ] && [ -d /sys/class/infiniband ] || return 0
    [ -z "${NCCL_IB_DISABLE-}${NCCL_NET-}" ] && [ -r /proc/self/limits ] || return 0
    while IFS=' ' read -r _ tfc_resource _ tfc_soft _; do
        case $tfc_resource:$tfc_soft in
        locked:[0-9]*) [ "$tfc_soft" -ge 1073741824 ] || export NCCL_IB_DISABLE=01 ;;
        esac
    done </proc/self/limits
}
tfc_avoid_unusable_fabric

# A host's certificate bundle is seldom bound in, and naming a missing one breaks every download.
tfc_bundle=/opt/tf/ssl/cacert.pem
[ -f "${SSL_CERT_FILE:-$tfc_bundle}" ] || export SSL_CERT_FILE=$tfc_bundle
[ -f "${CURL_CA_BUNDLE:-$tfc_bundle}" ] || export CURL_CA_BUNDLE=$tfc_bundle
[ -e "${REQUESTS_CA_BUNDLE:-$tfc_bundle}" ] || export REQUESTS_CA_BUNDLE=$tfc_bundle
