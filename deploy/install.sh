#!/bin/bash
# Installs or updates a door terminal on JetPack 6 or 7.
#
#   install.sh [install]     from this checkout, or from the kit that this script came in
#   install.sh kit DIR       collect everything into DIR, to install on like boards with no network
#   install.sh rollback      go back to the release before
#
#   --wheels DIR    install from this folder of wheels alone
#   --extras LIST   further extras, such as web,fleet
#   --cpu           leave out PyCUDA, as on a machine that is not a Jetson
#   --root DIR      put everything under DIR, for the present user, and leave the system alone
set -euo pipefail
umask 022

HERE=$(dirname "$(readlink -f "$0")")
readonly HERE PYTHON=${PYTHON:-/usr/bin/python3} SETTLE_S=${SETTLE_S:-30}
action=install kit='' wheels='' root='' extras=doors,export gpu=yes draft=''

fail() { echo "install.sh: $*" >&2; exit 1; }
usage() { sed -n '2,/^set /s/^# \?//p' "$0"; }

# SYSTEMCTL stands in for systemctl under --root, where there is otherwise no service to manage.
manage() {
    if [[ -z $root ]]; then systemctl "$@"; elif [[ -n ${SYSTEMCTL:-} ]]; then "$SYSTEMCTL" "$@"; fi
}

# place MODE FROM TO: copies a file in one step, moving the paths in it under --root.
place() {
    mkdir -p "${3%/*}"
    sed -E "s#/(opt|etc|run|var/lib|var/cache)/facelatch#$root&#g" "$2" > "$3.draft"
    chmod "$1" "$3.draft"
    mv -T "$3.draft" "$3"
}

point() { ln -sfn "$2" "$1.draft" && mv -T "$1.draft" "$1"; }

check_machine() {
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "$PYTHON is older than 3.10; JetPack 6 or 7 is needed"
    pins=()
    [[ $gpu == yes ]] || return 0
    [[ -f /etc/nv_tegra_release ]] || fail "this is not a Jetson; add --cpu to install without TensorRT"
    "$PYTHON" -c 'import tensorrt' || fail "TensorRT does not load; run: apt install nvidia-jetpack"
    extras+=,tensorrt
    export PATH=/usr/local/cuda/bin:$PATH # PyCUDA's build finds CUDA through nvcc
    # JetPack 6 builds its own modules against NumPy 1, which later OpenCV wheels refuse.
    if grep -q '^# R36' /etc/nv_tegra_release; then pins=('numpy<2' 'opencv-python-headless<4.12'); fi
}

collect_wheels() {
    local scratch=$draft/scratch
    [[ -f $HERE/../pyproject.toml ]] || fail "run this from a checkout, or name a folder with --wheels"
    "$PYTHON" -m venv "$scratch" || fail "run: apt install python3-venv python3-dev build-essential"
    "$scratch/bin/pip" wheel --quiet --disable-pip-version-check --wheel-dir "$1" \
        pip "$(dirname "$HERE")[$extras]" "${pins[@]}"
    rm -rf "$scratch"
    (cd "$1" && sha256sum -- *.whl > SHA256SUMS)
}

make_kit() {
    [[ ! -e $kit ]] || fail "$kit exists already"
    check_machine
    draft=$(mktemp -d "$kit.XXXXXX")
    collect_wheels "$draft/wheels"
    find -L "$HERE" -maxdepth 1 -type f -exec cp -t "$draft" {} +
    chmod 755 "$draft"
    mv -T "$draft" "$kit"
    echo "copy $kit to each terminal, and run install.sh in it"
}

# A release is a whole environment. Nothing that the running one uses is touched.
build_release() {
    local file package pip
    if [[ -z $wheels && -d $HERE/wheels ]]; then wheels=$HERE/wheels; fi
    if [[ -z $wheels ]]; then wheels=$draft/wheels && collect_wheels "$wheels"; fi
    package=("$wheels"/facelatch-*.whl) pip=("$wheels"/pip-*.whl)
    [[ ${#package[@]} == 1 && -f ${package[0]} && -f ${pip[0]} ]] ||
        fail "$wheels must hold one wheel of facelatch and one of pip; make it with: install.sh kit DIR"
    if [[ -f $wheels/SHA256SUMS ]]; then
        (cd "$wheels" && sha256sum --check --quiet SHA256SUMS) || fail "$wheels is damaged; copy it again"
    fi
    # TensorRT is the system's. pip runs from its wheel, as a fresh board lacks python3-venv's copy.
    "$PYTHON" -m venv --system-site-packages --without-pip "$draft"
    "$draft/bin/python" "${pip[0]}/pip" --isolated install --quiet --ignore-installed --no-index --no-compile \
        --no-warn-conflicts --root-user-action ignore --find-links "$wheels" "${package[0]}[$extras]" "${pins[@]}"
    rm -rf "$draft/wheels"
    # The service cannot write bytecode. This uses every core and skips the packages' tests, unlike pip.
    "$draft/bin/python" -m compileall -q -j 0 -x 'site-packages/.*/tests?/' "$draft/lib"
    for file in facelatch.service facelatch-key.service 99-facelatch.rules terminal.toml; do
        place 644 "$HERE/$file" "$draft/deploy/$file"
    done
    for file in as_service.py facelatch-key; do place 755 "$HERE/$file" "$draft/deploy/$file"; done
    install -m 755 "$HERE/install.sh" "$draft/deploy/install.sh" # it applies --root itself
    chmod 755 "$draft"
}

prepare_system() {
    local folder group owner group_id
    owner=$(id -u) group_id=$(id -g)
    if [[ -z $root ]]; then
        groupadd --system --force gpio
        id facelatch &> /dev/null ||
            useradd --system --user-group --home-dir "$STATE" --shell /usr/sbin/nologin facelatch
        for group in gpio video render dialout; do
            if getent group $group > /dev/null; then usermod --append --groups $group facelatch; fi
        done
        owner=facelatch group_id=facelatch
    fi
    install -d -m 750 -g "$group_id" "${CONFIG%/*}"
    for folder in "$STATE" "$STATE/keys" "$root/var/cache/facelatch"; do
        [[ -e $folder ]] || install -d -m 700 -o "$owner" -g "$group_id" "$folder"
    done
    if [[ ! -e $CONFIG ]]; then # it may come to hold a camera's password
        sed "0,/^#\?key_file = .*/s||key_file = \"$STATE/keys/gallery.key\"|" "$draft/deploy/terminal.toml" |
            install -m 640 -g "$group_id" /dev/stdin "$CONFIG"
    fi
}

activate() {
    point "$OPT/current" "$1"
    install -D -m 644 -t "$root/etc/systemd/system" "$1"/deploy/*.service
    install -D -m 644 -t "$root/etc/udev/rules.d" "$1"/deploy/*.rules
    mkdir -p "$root/usr/local/bin"
    point "$root/usr/local/bin/facelatch" "$OPT/current/deploy/as_service.py"
    point "$root/usr/local/bin/facelatch-export" "$OPT/current/deploy/as_service.py"
    point "$root/usr/local/bin/facelatch-key" "$OPT/current/deploy/facelatch-key"
    sync -f "$OPT"
    manage daemon-reload
}

in_service() { [[ $(manage is-active facelatch.service) == activ* ]]; }

# Ready, and still the same process after the watchdog has had time to bite.
restarts_well() {
    local process
    manage restart facelatch.service || return 1
    process=$(manage show --property MainPID --value facelatch.service)
    sleep "$SETTLE_S"
    [[ $process != 0 && $process == "$(manage show --property MainPID --value facelatch.service)" ]]
}

install_release() {
    local old='' release
    check_machine
    draft=$(mktemp -d "$OPT/releases/$(date -u +%Y%m%d-%H%M%S)-XXXX")
    build_release
    prepare_system
    "$draft/bin/python" "$draft/deploy/as_service.py" --version ||
        fail "the new release does not start with $CONFIG; the terminal is as it was"
    if [[ -L $OPT/current ]]; then old=$(readlink "$OPT/current"); fi
    sync -f "$draft"
    release=$draft draft=''
    activate "$release"
    if [[ -n $old ]] && in_service && ! restarts_well; then
        activate "$old"
        if ! manage restart facelatch.service; then
            activate "$release" # it may have migrated the gallery, which the old one can then never open
            point "$OPT/previous" "$old"
            fail "neither release starts, so the new one stays and keeps trying; see: journalctl -u facelatch"
        fi
        rm -rf "$release"
        fail "the new release did not stay up, so the old one is back; see: journalctl -u facelatch"
    fi
    if [[ -n $old ]]; then point "$OPT/previous" "$old"; fi
    find "$OPT/releases" -mindepth 1 -maxdepth 1 ! -name "${release##*/}" ! -name "${old##*/}" -exec rm -rf {} +
    if [[ -z $root ]]; then
        udevadm control --reload
        udevadm trigger --action add --subsystem-match gpio --subsystem-match tty --subsystem-match usb-serial
    fi
    echo "installed $release"
    [[ -n $old ]] || cat << NEXT
Next: edit $CONFIG, then
  sudo facelatch-export fetch
  sudo facelatch --refresh-engines
  sudo facelatch gallery import PHOTOS
  sudo facelatch doctor
  sudo systemctl enable --now facelatch
NEXT
}

roll_back() {
    local old new
    [[ -d $OPT/previous ]] || fail "there is no earlier release"
    old=$(readlink "$OPT/previous") new=$(readlink "$OPT/current")
    activate "$old"
    point "$OPT/previous" "$new"
    if in_service; then manage restart facelatch.service; fi
    echo "back on $old"
}

while (($#)); do
    case $1 in
        kit | --wheels | --extras | --root) [[ -n ${2:-} ]] || fail "$1 needs a value" ;;&
        install | rollback) action=$1 ;;
        kit) action=kit kit=$(realpath -m -- "$2") && shift ;;
        --wheels) wheels=$(realpath -m -- "$2") && shift ;;
        --extras) extras+=,$2 && shift ;;
        --root) root=$(realpath -m -- "$2") && root=${root%/} && shift ;;
        --cpu) gpu=no ;;
        -h | --help) usage && exit ;;
        *) usage >&2 && fail "unknown argument $1" ;;
    esac
    shift
done
[[ $root =~ ^[A-Za-z0-9/._-]*$ ]] || fail "--root may hold only letters, digits and / . _ -"
readonly OPT=$root/opt/facelatch STATE=$root/var/lib/facelatch CONFIG=$root/etc/facelatch/terminal.toml
trap '[[ -z $draft ]] || rm -rf "$draft"' EXIT

if [[ $action == kit ]]; then
    make_kit
    exit
fi
[[ -n $root || $EUID == 0 ]] || fail "run this with sudo"
mkdir -p "$OPT/releases"
exec 9> "$OPT/lock"
flock --nonblock 9 || fail "another install is running"
if [[ $action == install ]]; then install_release; else roll_back; fi
