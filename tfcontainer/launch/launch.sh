#!/bin/bash
# ---- The rest is tfcontainer's launch.sh, the same in every script. It needs bash 4.2. ----
# It starts the container, as the settings above say. Those that are left out are empty.
# Names start with tfc_, so that they cannot replace a variable of the user's or the site's.

declare tfc_mode                  # job (under sbatch), run, module or kernel
declare -a tfc_command            # a module and a kernel add their own arguments
declare tfc_folder                # the working folder, if not the caller's
declare tfc_image
declare tfc_image_kind            # current, unbuilt, earlier (release) or third-party
declare tfc_image_has_folders     # yes: it has files outside /opt/tf and the system's folders
declare tfc_gpus                  # for each task; auto: those of the node, if it has a driver
declare tfc_check tfc_python      # quick or full; the Python to check, if not the image's
declare tfc_watch                 # report or strict
declare tfc_idle_minutes tfc_time_limit_seconds
declare -a tfc_env                # NAME=VALUE, or NAME for the value that this script is given
declare -a tfc_binds              # SOURCE TARGET rw|ro for each. ${NAME} is expanded; $$ is a $.
declare tfc_ranks_per_node        # set if srun is to start several tasks
declare tfc_requeue_margin        # seconds; set if the job requeues itself near its time limit
declare tfc_max_requeues
declare tfc_empty_log             # yes: a new job empties its log, and a restart appends to it
declare tfc_runtime               # if not apptainer or singularity
declare tfc_fallback_runtime
declare tfc_package tfc_path_hook # tfcontainer's own files, for an image that lacks them
declare -a tfc_site_setup tfc_site_binds tfc_nccl_libraries tfc_nccl_variables
declare tfc_site_bind_command tfc_network_interface

# Takes STATUS LINE...
tfc_fail() {
    printf '%s\n' "${@:2}" >&2
    exit "$1"
}

# ---- Variables

# Every user of a node can read a process's arguments, but not its environment. So the values of
# --env travel in one variable, as the arguments of an `export` that runs in the container.
tfc_pack_env() {
    local tfc_setting tfc_name tfc_alias tfc_value tfc_packed=
    for tfc_setting in "${tfc_env[@]}"; do
        tfc_name=${tfc_setting%%=*} tfc_value=${tfc_setting#*=}
        if [[ $tfc_setting != *=* ]]; then
            tfc_alias=SLURM_TFCONTAINER_ENV_$tfc_name # how `submit` gets it past any --export
            [[ ${!tfc_alias+set}${!tfc_name+set} ]] ||
                tfc_fail 1 "error: --env needs $tfc_name, which is not set. [variable-not-set]" \
                    "  Fix: export $tfc_name. If sbatch has an --export, name $tfc_name there too."
            tfc_value=${!tfc_alias-${!tfc_name}}
            unset "$tfc_alias"
        fi
        case $tfc_name in SSL_CERT_FILE | PIP_CERT | REQUESTS_CA_BUNDLE | CURL_CA_BUNDLE)
            export "$tfc_name=$tfc_value" ;; # for tfc_bind_certificates
        esac
        # A runtime may evaluate the variable as if in double quotes. Octal escapes survive that.
        tfc_value=${tfc_value//\\/\\0134}
        tfc_value=${tfc_value//\'/\'\\0134\'\'} tfc_value=${tfc_value//\"/\\0042}
        tfc_value=${tfc_value//\$/\\0044} tfc_value=${tfc_value//\`/\\0140}
        tfc_value=${tfc_value//$'\n'/\\0012} tfc_value=${tfc_value//$'\r'/\\0015}
        tfc_packed+=" $tfc_name='$tfc_value'"
    done
    tfc_env=("${tfc_env[@]%%=*}") # from here on, only the names
    # The prefixes get it past --cleanenv. Apptainer warns unless the two are equal.
    export {APPTAINER,SINGULARITY}ENV_TFCONTAINER_ENV="$tfc_packed"
}

# ---- Binds. These functions add to tfc_options, the runtime's arguments.

# Takes SOURCE TARGET rw|ro. --bind would misread some paths, and older runtimes lack --mount.
tfc_mount() {
    local read_only=${3#rw}
    if [[ $1$2 == *[,:^\"\\[:cntrl:]]* || "$1/$2/" == *' /'* ]]; then
        local source=\"source=${1//\"/\"\"}\" target=\"destination=${2//\"/\"\"}\"
        tfc_options+=(--mount "type=bind,$source,$target${read_only:+,ro}")
    else
        tfc_options+=(--bind "$1:$2${read_only:+:ro}")
    fi
}

# Sets tfc_path to $1, with its variables expanded. If one is empty, fails with its name in tfc_name.
tfc_expand() {
    local tfc_rest=$1
    tfc_path=
    while [[ $tfc_rest == *\$* ]]; do
        tfc_path+=${tfc_rest%%\$*} tfc_rest=${tfc_rest#*\$}
        if [[ $tfc_rest == \{* ]]; then
            tfc_name=${tfc_rest%%\}*} tfc_name=${tfc_name#\{} tfc_rest=${tfc_rest#*\}}
            [[ ${!tfc_name} ]] || return 1
            tfc_path+=${!tfc_name}
        else
            tfc_path+=\$ tfc_rest=${tfc_rest#\$}
        fi
    done
    tfc_path+=$tfc_rest
    [[ $tfc_path == /* ]] || tfc_path=$PWD/$tfc_path
}

# Takes required|optional, and SOURCE TARGET rw|ro for each bind. Fails with 255, as runtimes do.
tfc_bind() {
    local tfc_need=$1 tfc_source tfc_target tfc_problem
    shift
    while (($#)); do
        tfc_problem=
        if tfc_expand "$1" && tfc_source=$tfc_path && tfc_expand "$2"; then
            tfc_target=$tfc_path
            [[ -e $tfc_source ]] ||
                tfc_problem="error: cannot bind $tfc_source, which does not exist. [bind-source-missing]"
        else
            tfc_problem="error: --bind needs $tfc_name, which is not set in the job. [bind-source-missing]"
        fi
        if [[ -z $tfc_problem ]]; then
            if [[ $1 == *\$\{* && $tfc_source == "$tfc_target" ]]; then
                # A variable may name a symlink that the container sees. That must lead somewhere.
                tfc_path=$(readlink -f "$tfc_source")
                [[ $tfc_path == "${tfc_source%/}" ]] || tfc_mount_safely "$tfc_path" "$tfc_path" "$3"
            fi
            tfc_mount_safely "$tfc_source" "$tfc_target" "$3"
        elif [[ $tfc_need == required ]]; then
            tfc_fail 255 "$tfc_problem"
        fi
        shift 3
    done
}

tfc_mount_safely() {
    case ${2%/} in
    '' | /bin | /etc | /lib | /lib64 | /opt | /opt/tf | /sbin | /usr | /usr/bin | /usr/lib | /usr/lib64)
        tfc_fail 255 "error: the host's $1 would hide the image's own $2. [container-start-failed]"
        ;;
    esac
    tfc_mount "$@"
}

tfc_bind_for_site() {
    local tfc_listed
    tfc_bind optional "${tfc_site_binds[@]}"
    [[ $tfc_site_bind_command ]] || return 0
    tfc_listed=$(eval "$tfc_site_bind_command") ||
        tfc_fail 1 "error: the site's bind-command failed. [site-setup-failed]"
    [[ -z $tfc_listed ]] || tfc_options+=(--bind "${tfc_listed//$'\n'/,}")
}

# In the system's folders the image has its own CA bundles, which lack a site's authority.
tfc_bind_certificates() {
    local bundle file
    for bundle in "$SSL_CERT_FILE" "$PIP_CERT" "$REQUESTS_CA_BUNDLE" "$CURL_CA_BUNDLE"; do
        [[ -f $bundle ]] || continue
        for file in "$bundle" "$(readlink -f "$bundle")"; do
            if [[ $file =~ ^/(etc|usr|lib|lib64)/ && ${tfc_options[*]} != *":$file:"* ]]; then
                tfc_mount "$file" "$file" ro
            fi
        done
    done
}

# Binds the node's folders, so that paths and symlinks mean what they do on the host.
# Call it after the other binds, which outrank these.
tfc_bind_node_folders() {
    local asked=("${tfc_options[@]}") own path parent
    if ! own=$(tfc_image_paths); then
        echo "warning: cannot list the image's folders, so it gets only those that you bind." >&2
        return 0
    fi
    # Nothing is bound at or below a path in these lists. A folder above a kept one would hide it,
    # and so is bound entry by entry.
    local bound=() kept=(/{boot,dev,proc,sys,.singularity.d} /usr/local/{cuda*,nvidia}
        {,/usr,/usr/local}/{bin,etc,lib,lib32,lib64,libx32,libexec,sbin}
        {/usr,/usr/local}/{games,include,man,share,src})
    while IFS= read -r path; do kept+=("$path"); done < <(printf '%s\n' "$own"; tfc_runtime_paths)
    while IFS= read -r path; do
        parent=$path
        until [[ -z $parent || -e $parent ]]; do parent=${parent%/*}; done
        # The runtime makes a missing mount point, which it can only in a folder of the user's.
        if [[ $parent == "$path" || (-w $parent && ($parent == /*/* || -k $parent)) ]]; then
            bound+=("$path")
        else
            kept+=("$path")
        fi
    done < <(tfc_bind_targets "${asked[@]}" | sed -n 's|^\(/.*[^/]\)/*$|\1|p')
    tfc_options=()
    for path in /* /.[!.]*; do tfc_bind_node_path "$path"; done
    tfc_options+=("${asked[@]}")
}

tfc_bind_node_path() {
    local path=$1 other entry entries status=0
    for other in "${kept[@]}" "${bound[@]}"; do
        [[ -z $other || $path/ != "$other"/* ]] || return 0
    done
    # A mount that is broken or hung would stop the runtime.
    { timeout -k 1 20 stat -f "$path"; } &>/dev/null </dev/null || status=$?
    ((status < 2)) || echo "warning: $path does not answer, so the container will not see it." >&2
    [[ $status == 0 && ((-d $path && -x $path) || (-f $path && $path == /*/*)) ]] || return 0
    for other in "${kept[@]}"; do
        [[ $other == "$path"/* ]] || continue
        entries=("$path"/* "$path"/.[!.]*)
        if [[ -r $path && ${#entries[@]} -le 200 ]]; then
            for entry in "${entries[@]}"; do tfc_bind_node_path "$entry"; done
        else
            echo "warning: the host's $path would hide $other. Use --bind for data in $path." >&2
        fi
        return 0
    done
    tfc_mount "$path" "$path" rw
}

# Prints the image's own paths, besides the system's. The runtime covers /tmp and /var/tmp anyway.
tfc_image_paths() {
    [[ $tfc_image_has_folders ]] || { echo /opt/tf; return; }
    # shellcheck disable=SC2016
    "$tfc_runtime" exec --no-privs --contain --no-home --pwd / "$tfc_image" /bin/sh -c '
        for path in /*/* /*/.[!.]*; do
            case $path in
            /bin/* | /dev/* | /etc/* | /lib/* | /proc/* | /sbin/* | /sys/* | /tmp/* | /var/tmp) ;;
            *) [ ! -e "$path" ] || printf "%s\n" "$path" ;;
            esac
        done' </dev/null 2>/dev/null
}

# Prints the paths that the runtime's own settings map elsewhere, or leave out.
tfc_runtime_paths() {
    local program prefix
    program=$(readlink -f "$tfc_runtime") prefix=${program%/bin/*}
    sed -n '/= *\([^:]*\):\1 *$/d; s/^bind path *=[^:]*: *\([^: ]*\).*/\1/p' \
        "${prefix%/usr}/etc/${program##*/}/${program##*/}.conf" 2>/dev/null || :
    printf '%s\n' "$APPTAINER_HOME" "$SINGULARITY_HOME" | sed -n 's/.*://p'
    printf '%s\n' "$APPTAINER_NO_MOUNT,$SINGULARITY_NO_MOUNT" | tr , '\n' | grep ^/ || :
}

# Prints where the binds in these options, and in the runtime's variables, go in the container.
tfc_bind_targets() {
    local list=$APPTAINER_BIND,$APPTAINER_BINDPATH,$SINGULARITY_BIND,$SINGULARITY_BINDPATH
    while (($#)); do
        case $1 in
        --bind) list+=,$2 ;;
        --mount) sed 's/.*,"destination=//; s/"\(,ro\)\?$//; s/""/"/g' <<<"$2" ;;
        esac
        shift
    done
    tr , '\n' <<<"$list" | sed 's/^[^:]*:\([^:][^:]*\).*/\1/; s/:.*//'
    tr , '\n' <<<"$APPTAINER_MOUNT,$SINGULARITY_MOUNT" | sed -n 's/^\(destination\|dst\)=//p'
}

# ---- GPUs and the network

# Whether a scheduler has given GPUs to this process, and its user has not hidden them.
tfc_job_has_gpus() {
    case ${CUDA_VISIBLE_DEVICES-unset} in '' | -1) return 1 ;; esac
    if [[ $SLURMD_NODENAME ]]; then
        # A step that has no GPUs still inherits its job's list.
        [[ $SLURM_STEP_GPUS$SLURM_GPUS_ON_NODE$SLURM_SHARDS_ON_NODE ||
            ($SLURM_JOB_GPUS && -z $SLURM_STEP_ID) ]]
    else
        [[ $CUDA_VISIBLE_DEVICES && $PBS_JOBID$LSB_JOBID$SGE_O_WORKDIR ]]
    fi
}

# Prints the first IPv4 address of the site's interface, if this node has one.
tfc_interface_address() {
    PATH=$PATH:/usr/sbin:/sbin ip -4 -o address show dev "$tfc_network_interface" 2>/dev/null |
        sed -n '1s/.* inet \([0-9.]*\).*/\1/p'
}

tfc_prepare_gpus() {
    local tfc_setting tfc_name
    if [[ $tfc_gpus == 0 ]]; then
        export CUDA_VISIBLE_DEVICES='' # unset would mean every GPU
        return 0
    elif [[ $tfc_gpus == auto && ! -e /proc/driver/nvidia/version ]]; then
        tfc_job_has_gpus || return 0
        tfc_fail 1 "error: this job has GPUs, but $(uname -n) has no NVIDIA driver. [driver-not-loaded]"
    fi
    tfc_options+=(--nv)
    tfc_bind optional "${tfc_nccl_libraries[@]}"
    for tfc_setting in "${tfc_nccl_variables[@]}"; do # the user's own win
        tfc_name=${tfc_setting%%=*}
        [[ ${!tfc_name+set} ]] || export "${tfc_setting?}"
    done
    # NCCL fails if it is told of an interface that this node lacks.
    if [[ $tfc_network_interface && -z ${NCCL_SOCKET_IFNAME+set} && $(tfc_interface_address) ]]; then
        export NCCL_SOCKET_IFNAME="=$tfc_network_interface"
    fi
}

# ---- One task

tfc_find_runtime() {
    local wanted=${tfc_runtime:-apptainer or singularity}
    tfc_runtime=$(command -v "${tfc_runtime:-apptainer}" || command -v "${tfc_runtime:-singularity}" ||
        command -v "$tfc_fallback_runtime") ||
        tfc_fail 127 "error: this node has no $wanted. [runtime-missing]" \
            "  Fix: load its module first."
}

# Chooses what runs in the container: the image's own task script and check, or tfcontainer's.
# tfc_entry comes before either, and sets the variables.
tfc_choose_programs() {
    local guest=/.tfcontainer/tfcontainer
    tfc_entry=() tfc_task=(/opt/tf/bin/tfcontainer-task) tfc_checker=(/opt/tf/bin/check)
    if ((${#tfc_env[@]})); then
        # shellcheck disable=SC2016
        tfc_entry=(/bin/sh -c 'eval "export $(printf %b "${TFCONTAINER_ENV:?}")"
            unset TFCONTAINER_ENV APPTAINERENV_TFCONTAINER_ENV; exec "$@"' sh)
    fi
    if [[ $tfc_image_kind == third-party ]]; then
        tfc_entry+=(/bin/sh "$guest/node/guest.sh")
    elif ((${#tfc_env[@]})); then
        tfc_entry+=(/opt/tf/bin/tfcontainer-entrypoint) # fits CUDA's variables to the new values
    fi
    if [[ $tfc_package && -r $tfc_package/node/task.sh ]]; then
        tfc_mount "$tfc_package" "$guest" ro
        tfc_task=(/bin/sh "$guest/node/task.sh") tfc_checker=(/bin/sh "$guest/node/guest.sh" check)
    elif [[ $tfc_image_kind == third-party || ($tfc_image_kind == earlier && $tfc_ranks_per_node) ]]; then
        tfc_fail 255 "error: this image needs $tfc_package, which this node cannot read. [bind-source-missing]"
    elif [[ $tfc_image_kind == earlier ]]; then
        tfc_task=()
    fi
    if [[ $PYTHONPATH && -e $tfc_path_hook ]]; then # it puts the image's packages first
        tfc_mount "$tfc_path_hook" /.tfcontainer-pythonpath ro
        PYTHONPATH=/.tfcontainer-pythonpath:$PYTHONPATH
    fi
}

# Sets tfc_container, the words that run a command in the container.
tfc_prepare_container() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    [[ -d $TMPDIR ]] || unset TMPDIR
    tfc_options=(--no-privs --pwd "$(pwd -P)")
    tfc_bind_for_site
    tfc_choose_programs
    tfc_bind required "${tfc_binds[@]}"
    tfc_prepare_gpus
    tfc_bind_certificates
    tfc_bind_node_folders
    tfc_container=("$tfc_runtime" exec "${tfc_options[@]}" "$tfc_image" "${tfc_entry[@]}")
}

# Sets tfc_check_options, and tfc_task_options for the task script: see node/task.sh.
tfc_choose_options() {
    tfc_check_options=() tfc_task_options=()
    [[ $tfc_check != quick ]] || tfc_check_options+=(--quick)
    case $tfc_gpus in
    0) tfc_check_options+=(--cpu) ;;
    auto) tfc_check_options+=(--gpus 1) ;;
    *) tfc_check_options+=(--gpus "$tfc_gpus") ;;
    esac
    tfc_check_options+=(${tfc_python:+--python "$tfc_python"})

    if ((tfc_ranks_per_node > 1)); then
        tfc_task_options+=(--tasks-per-node "$tfc_ranks_per_node")
        if [[ $tfc_gpus != 0 && " ${tfc_env[*]} " != *" CUDA_VISIBLE_DEVICES "* ]]; then
            tfc_task_options+=(--gpus-per-task "$tfc_gpus")
        fi
    fi
    if [[ $tfc_ranks_per_node && " ${tfc_env[*]} " != *" TF_CONFIG "* ]]; then
        tfc_task_options+=(--workers "$tfc_workers")
    fi
    if [[ $tfc_check && $tfc_mode != module ]]; then
        tfc_task_options+=(--check "${tfc_check_options[@]}")
    fi
    if [[ $tfc_watch ]]; then
        tfc_task_options+=(--watch --gpus "$tfc_gpus"
            ${tfc_time_limit_seconds:+--time-limit "$tfc_time_limit_seconds"}
            ${tfc_idle_minutes:+--idle-limit "$tfc_idle_minutes"})
        [[ $tfc_mode != job ]] || tfc_task_options+=(--batch)
        [[ $tfc_watch != strict ]] || tfc_task_options+=(--strict)
    fi
}

tfc_run_check() {
    "${tfc_container[@]}" "${tfc_checker[@]}" "${tfc_check_options[@]}" >&2 </dev/null
}

# A job may start a module's programs many times, so a check that passes is noted on the node.
tfc_check_once_per_job() (
    [[ $TFCONTAINER_CHECK != off ]] && tfc_job_has_gpus || exit 0
    tfc_notes=${TMPDIR:-/tmp}/tfcontainer-checked-$UID
    tfc_job="${SLURM_JOB_ID:-$PBS_JOBID$LSB_JOBID$JOB_ID} $SLURM_JOB_START_TIME $SLURM_RESTART_COUNT"
    tfc_note="${SLURMD_NODENAME:-$HOSTNAME} $tfc_job $tfc_image"
    mkdir -m 700 "$tfc_notes" 2>/dev/null || :
    if [[ -d $tfc_notes && -O $tfc_notes && ! -L $tfc_notes ]]; then
        exec 9<"$tfc_notes"
        flock 9 2>/dev/null || : # of the tasks that start together, the first checks
        if grep -sqxFe "$tfc_note" "$tfc_notes/jobs"; then exit 0; fi
    else
        tfc_notes= # another user could forge a note there
    fi
    tfc_run_check 9<&- ||
        tfc_fail 1 "The command was not started. To run it without the check, set TFCONTAINER_CHECK=off."
    [[ -z $tfc_notes ]] || echo "$tfc_note" >>"$tfc_notes/jobs" || :
)

# Runs its arguments in the container. A job's only task replaces this shell, so that the terminal,
# signals and exit status are the command's own.
tfc_run_task() {
    tfc_prepare_container
    tfc_choose_options
    case $tfc_mode in
    job | run) echo "$(date '+%F %T') on $(uname -n), with $("$tfc_runtime" --version)" >&2 ;;
    module) [[ -z $tfc_check ]] || tfc_check_once_per_job ;;
    esac
    if ((${#tfc_task[@]} == 0)); then # an earlier image, with nothing but its own check
        [[ -z $tfc_watch ]] || echo "watch| Not watched: this node cannot see tfcontainer." >&2
        [[ -z $tfc_check || $tfc_mode == module ]] || tfc_run_check
        exec "${tfc_container[@]}" "$@"
    fi
    if [[ $tfc_watch && -z $tfc_ranks_per_node ]]; then
        # The watcher writes a line to this pipe as it starts, and another as it ends.
        exec {tfc_pipe}> >(read -r && ! read -r &&
            echo "watch| The watcher was killed, and the program with it." >&2)
        tfc_task_options+=(--lifeline "$tfc_pipe")
    fi
    set -- "${tfc_container[@]}" "${tfc_task[@]}" "${tfc_task_options[@]}" -- "$@"
    if [[ $tfc_ranks_per_node ]]; then tfc_run_rank "$@"; else exec "$@"; fi
}

# ---- Several tasks. Each is a rank under srun, and a TensorFlow worker.

tfc_run_rank() {
    local tfc_status=0
    # srun reports the highest status, which should be that of the rank that failed first.
    trap 'kill -KILL $!; exit 1' TERM # TensorFlow may outlast a TERM
    "$@" &
    wait $! 2>/dev/null || tfc_status=$? # of a crash, bash would quote the whole command
    if [[ $tfc_requeue_margin && $tfc_status == 75 && -e $TFCONTAINER_STOP_FILE ]]; then
        touch "$TFCONTAINER_STOP_FILE.saved"
        tfc_status=0 # a failure would end the ranks that are still saving
    fi
    ((tfc_status == 0)) || tfc_fail "$tfc_status" \
        "error: rank $SLURM_PROCID on $(uname -n) failed with exit status $tfc_status."
    printf '\nRank %s ended without error.\n' "$SLURM_PROCID" >&2
}

# Prints a free port that differs by job and task, below those that Linux hands out.
# shellcheck disable=SC2317,SC2329  # srun calls it
tfc_print_address() {
    local host='' port=$((20000 + (SLURM_JOB_ID * 32 + SLURM_PROCID) % 12000))
    while (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 32)); done
    if [[ $tfc_network_interface ]]; then
        host=$(tfc_interface_address)
        [[ $host ]] || echo "warning: $(uname -n) has no address on $tfc_network_interface." \
            "[nccl-wrong-interface]" >&2
    fi
    echo "worker ${host:-$(uname -n)}:$port"
}

# Calls one of these functions in each task. One task that fails ends them all.
tfc_srun() {
    local tfc_code
    # shellcheck disable=SC2046  # the functions' names
    tfc_code=$(declare -p "${!tfc_@}"; declare -f $(declare -F | sed -n 's/.* tfc_/tfc_/p'))
    # srun inherits neither the environment nor the CPUs.
    # shellcheck disable=SC2016
    TFCONTAINER_CODE=$tfc_code srun --label --kill-on-bad-exit --export=ALL \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
        bash -ec 'eval "$TFCONTAINER_CODE"; unset TFCONTAINER_CODE; "$@"' bash "$@"
}

tfc_run_all_tasks() {
    local tfc_ended
    [[ $tfc_ranks_per_node ]] || tfc_run_task "$@"
    tfc_workers=$(tfc_srun tfc_print_address | sort -n | sed -n 's/.*: worker //p' | paste -sd,)
    # srun can return 0 without having run its tasks, so count those that end well.
    # After a TERM, their last lines must still reach the log.
    { tfc_ended=$(tfc_srun tfc_run_task "$@" 2>&1 >&3 3>&- |
        { trap '' TERM; tee >(grep -ac ': Rank [0-9]* ended without error') >&2; }); } 3>&1
    ((tfc_ended == $(tr , '\n' <<<"$tfc_workers" | wc -l))) || tfc_fail 1 \
        "error: srun reported no failure, but only $tfc_ended rank(s) ran to the end. [task-failed]"
}

# ---- Requeueing. Near the time limit, a file tells the program to save and exit with status 75.

tfc_expect_time_limit() {
    export TFCONTAINER_STOP_FILE=$tfc_folder/.tfcontainer-stop-$SLURM_JOB_ID
    export TFCONTAINER_STOP_MARGIN=$tfc_requeue_margin
    rm -f "$TFCONTAINER_STOP_FILE"{,.saved}
    trap 'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}' EXIT
    trap 'touch "$TFCONTAINER_STOP_FILE"; tfc_woken=1' USR1
}

tfc_run_and_requeue() {
    local tfc_pid tfc_status tfc_count tfc_element
    tfc_run_all_tasks "$@" &
    tfc_pid=$! tfc_woken=1
    while ((tfc_woken)); do # a signal ends `wait` early
        tfc_woken=0 tfc_status=0
        wait "$tfc_pid" || tfc_status=$?
    done
    if [[ $tfc_status == 0 && -e $TFCONTAINER_STOP_FILE.saved ]]; then tfc_status=75; fi
    if [[ $tfc_status == 75 && -e $TFCONTAINER_STOP_FILE ]]; then
        date >>"$TFCONTAINER_STOP_FILE.requeues" # Slurm's own count includes restarts by others
        tfc_count=$(wc -l <"$TFCONTAINER_STOP_FILE.requeues")
        if ((tfc_count <= tfc_max_requeues)); then
            echo "Saved before the time limit. Requeueing: $tfc_count of at most $tfc_max_requeues." >&2
            # The plain id of an array's last element would requeue them all.
            tfc_element=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
            scontrol requeue "${tfc_element:-$SLURM_JOB_ID}"
            exit "$tfc_status"
        fi
        echo "error: Saved, but unfinished after $tfc_max_requeues requeue(s). [slurm-time-limit]" >&2
        echo "  Fix: submit it again to go on, with a larger --time or --max-requeues." >&2
    fi
    rm -f "$TFCONTAINER_STOP_FILE.requeues"
    exit "$tfc_status"
}

# ---- The steps

set +u # settings may be unset, and before bash 4.4 an empty array counts as unset
[[ -z $tfc_requeue_margin ]] || tfc_expect_time_limit
if [[ $tfc_mode == job && $SLURM_RESTART_COUNT ]]; then
    echo "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again." >&2
elif [[ $tfc_empty_log && $0 == */slurm_script ]]; then
    : >/proc/$$/fd/1 2>/proc/$$/fd/2
elif [[ $0 == */slurm_script && -z $SLURM_ARRAY_JOB_ID && -f /proc/$$/fd/2 ]] &&
    grep -sqE '^[0-9-]{10} [0-9:]{8} on .+, with ' /proc/$$/fd/2; then
    # Ids come round again, and clusters share folders. An array's elements may share a log.
    echo "Job $SLURM_JOB_ID starts here. The lines above are another job's." >&2
fi
((${#tfc_env[@]} == 0)) || tfc_pack_env # before the site's set-up, which may change some values

case $tfc_mode in
module) tfc_command+=("$@") ;;
kernel)
    tfc_connection=$(readlink -f -- "$1")
    tfc_command+=(-f "$tfc_connection")
    # The whole folder: a client may replace the file, or keep its sockets beside it.
    tfc_connection=${tfc_connection//\$/\$\$}
    tfc_binds+=("${tfc_connection%/*}" "${tfc_connection%/*}" rw)
    unset PYTHONPATH # it is for the Jupyter server's Python
    ;;
esac
set -- # the files that the set-up sources would take these as their own arguments

# The site's set-up runs outside any function, where `declare` is global, and without `set -e`,
# which breaks module systems. A job does not always inherit `module`, or stop when it fails.
if [[ " ${tfc_site_setup[*]} " =~ [^[:alnum:]_](module|ml)[^[:alnum:]_] ]]; then
    for tfc_file in /etc/profile.d/{*lmod,modules}.sh {"$MODULESHOME",/usr/share/lmod/lmod}/init/bash; do
        # shellcheck source=/dev/null
        if ! command -v module >/dev/null && [[ -r $tfc_file ]]; then source "$tfc_file"; fi
    done
fi
if ((${#tfc_site_setup[@]})); then
    tfc_setup=$(printf '%s\n' "${tfc_site_setup[@]}" 'trap - ERR DEBUG') tfc_latest=
    # On ERR, $BASH_COMMAND may be a command inside the function `module`. DEBUG sees no commands in
    # functions or subshells, so it keeps the one that the site wrote.
    trap '(echo "error: the set-up in the site profile failed at: $tfc_latest [site-setup-failed]" >&2)
        exit 1' ERR
    trap 'tfc_latest=$BASH_COMMAND' DEBUG
    eval "$tfc_setup"
fi

set +u -eo pipefail
[[ -z $tfc_folder ]] || cd "$tfc_folder"
tfc_find_runtime
set -- "${tfc_command[@]}"
unset tfc_command # it may be too long for the variable that takes the settings to each rank
if [[ $tfc_requeue_margin ]]; then tfc_run_and_requeue "$@"; else tfc_run_all_tasks "$@"; fi
