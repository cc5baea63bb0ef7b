# shellcheck shell=bash disable=SC2154  # the script around it sets $runtime
# Binds this node's folders, so that paths and symlinks mean what they do on the host.
# Takes the image's own paths, besides the system's. Call it after other binds, which outrank it.
bind_host_folders() {
    local asked=("${options[@]}") taken=() path parent
    # The host's folders above these are bound entry by entry.
    local kept=("$@" /{boot,dev,proc,sys,.singularity.d} /usr/local/{cuda*,nvidia}
        {,/usr,/usr/local}/{bin,etc,lib,lib32,lib64,libx32,libexec,sbin}
        {/usr,/usr/local}/{games,include,man,share,src})
    while IFS= read -r path; do kept+=("$path"); done < <(runtime_paths)
    while IFS= read -r path; do
        parent=$path
        until [[ -z $parent || -e $parent ]]; do parent=${parent%/*}; done
        # The runtime makes a missing mount point, which it can only in a folder of the user's.
        if [[ $parent == "$path" || (-w $parent && ($parent == /*/* || -k $parent)) ]]; then
            taken+=("$path")
        else
            kept+=("$path")
        fi
    done < <(bind_targets "${asked[@]}" | sed -n 's|^\(/.*[^/]\)/*$|\1|p')
    options=()
    for path in /* /.[!.]*; do bind_host_path "$path"; done
    options+=("${asked[@]}")
}

bind_host_path() {
    local path=$1 other entry entries status=0
    for other in "${kept[@]}" ${taken[@]+"${taken[@]}"}; do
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
            for entry in "${entries[@]}"; do bind_host_path "$entry"; done
        else
            echo "warning: the host's $path would hide $other. Use --bind for data in $path." >&2
        fi
        return 0
    done
    mount_option "$path" "$path"
}

# Prints the paths that the runtime's own settings map elsewhere, or leave out.
runtime_paths() {
    local program prefix
    program=$(readlink -f "$runtime") prefix=${program%/bin/*}
    sed -n '/= *\([^:]*\):\1 *$/d; s/^bind path *=[^:]*: *\([^: ]*\).*/\1/p' \
        "${prefix%/usr}/etc/${program##*/}/${program##*/}.conf" 2>/dev/null || :
    printf '%s\n' "${APPTAINER_HOME-}" "${SINGULARITY_HOME-}" | sed -n 's/.*://p'
    printf '%s\n' "${APPTAINER_NO_MOUNT-},${SINGULARITY_NO_MOUNT-}" | tr , '\n' | grep ^/ || :
}

# Prints where the binds in these options, and in the runtime's variables, go in the container.
bind_targets() {
    local list="${APPTAINER_BIND-},${APPTAINER_BINDPATH-},${SINGULARITY_BIND-},${SINGULARITY_BINDPATH-}"
    while (($#)); do
        case $1 in
        --bind) list+=,$2 ;;
        --mount) sed 's/.*,"destination=//; s/"\(,ro\)\?$//; s/""/"/g' <<<"$2" ;;
        esac
        shift
    done
    tr , '\n' <<<"$list" | sed 's/^[^:]*:\([^:][^:]*\).*/\1/; s/:.*//'
    tr , '\n' <<<"${APPTAINER_MOUNT-},${SINGULARITY_MOUNT-}" | sed -n 's/^\(destination\|dst\)=//p'
}

# Takes SOURCE TARGET [ro]. --bind would misread some paths, and older runtimes lack --mount.
mount_option() {
    if [[ $1$2 == *[,:^\"\\[:cntrl:]]* || "$1/$2/" == *' /'* ]]; then
        local source=\"source=${1//\"/\"\"}\" target=\"destination=${2//\"/\"\"}\"
        options+=(--mount "type=bind,$source,$target${3:+,ro}")
    else
        options+=(--bind "$1:$2${3:+:ro}")
    fi
}
