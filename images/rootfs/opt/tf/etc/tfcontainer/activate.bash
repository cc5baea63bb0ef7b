# shellcheck shell=bash source=/dev/null
# Runs conda packages' activation scripts, and prints the `export` lines that have their effect.
# The scripts need a real bash, and must not touch the program's input, output or shell.
# A variable that is set already keeps its value, but for PATH, which the scripts extend.

tfc_set_already=$'\n'$(compgen -e)$'\n'
exec 9>&1 </dev/null >/dev/null 2>&1

tfc_print_exports() {
    local IFS=$'\n' name value quote="'\"'\"'" crlf=$'\r\'\'\n'
    for name in $(compgen -e); do
        case $name in
        CONDA_PREFIX | OLDPWD | _) continue ;;
        PATH) ;;
        *) [[ $tfc_set_already != *$'\n'"$name"$'\n'* ]] || continue ;;
        esac
        value=${!name//\'/"$quote"}
        # Apptainer's built-in shell drops a carriage return before a newline.
        printf "export %s='%s'\n" "$name" "${value//$'\r\n'/"$crlf"}"
    done
    echo "export TFCONTAINER_ACTIVATED=1"
}
trap 'tfc_print_exports >&9' EXIT

export CONDA_PREFIX=/opt/tf
for tfc_script in /opt/tf/etc/conda/activate.d/*.sh; do
    . "$tfc_script" || true
    set +o errexit +o nounset +o allexport
done
