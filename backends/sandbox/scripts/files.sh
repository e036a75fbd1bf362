# File operations, for a POSIX shell with GNU or BusyBox utilities. Every path is
# absolute, so none reads as an option. An operation prints its data, then "sep",
# then its complaints, then "sep": without complaints it has succeeded.
LC_ALL=C TZ=UTC0
export LC_ALL TZ
umask 022

# A path may hold newlines but never two slashes in a row, so these end a record.
format='%f %s %i %y %z %n//'
newline='
'

# try runs an operation that has data to print.
try() {
	{ why=$("$@" 2>&1 >&3) || why=${why:-failed}; } 3>&1
	sep
	printf %s "$why"
	sep
}

# act runs one that has none, which saves a process.
act() {
	sep
	"$@" 2>&1 || echo
	sep
}

fail() {
	echo "$1" >&2
	return 1
}

exists() { [ -L "$1" ] || [ -e "$1" ]; }

need_dir() {
	if [ -L "$1" ] || { [ -e "$1" ] && [ ! -d "$1" ]; }; then
		fail 'Not a directory'
	elif [ ! -d "$1" ]; then
		fail 'No such file or directory'
	elif [ ! -r "$1" ] || [ ! -x "$1" ]; then
		fail 'Permission denied'
	fi
}

# list DIR/. ... describes directories and their entries, and adds links' targets.
# It passes over what is no directory.
list() {
	for top; do
		shift
		[ -L "${top%/.}" ] || [ ! -d "$top" ] || set -- "$@" "$top"
	done
	[ $# = 0 ] || find "$@" -maxdepth 1 -exec stat -c "$format" {} + -type l -exec sh -c '
		for link; do printf "L%s\0" "$link"; readlink -n "$link"; printf "\0"; done' sh {} +
}

# get FILE FIRST COUNT describes a file, and prints COUNT of its 64 KiB blocks.
get() {
	stat -c "$format" "$1" || return
	if [ -f "$1" ] && [ ! -L "$1" ]; then
		dd if="$1" bs=65536 skip="$2" count="$3" status=none
	fi
}

# walk DIR TEST... leaves out half-made files, and the kernel's, which may block.
walk() {
	top=$1
	shift
	find "$top" \( -name '.deepmount-tmp-*' -o -path /proc -o -path /sys \) -prune -o -type f "$@"
}

# search DIR [GREP_OPTION...] describes the files that may match. grep cannot name
# one with a newline in its path, so all of those are taken.
search() {
	top=$1
	shift
	if [ $# = 0 ]; then
		walk "$top" -exec stat -c "$format" {} +
		return
	fi
	walk "$top" -path "*$newline*" -exec stat -c "$format" {} +
	walk "$top" ! -path "*$newline*" -exec grep -al "$@" {} + | tr '\n' '\0' | xargs -0 -r stat -c "$format"
}

# stamp FLAG TIME PATH. BusyBox takes whole seconds only.
stamp() {
	[ -z "$2" ] || touch -ch "$1" -d "$2" "$3" 2>/dev/null || touch -ch "$1" -d "${2%.*}" "$3"
}

# set_attr PATH MODE MTIME ATIME leaves alone what is empty.
set_attr() {
	exists "$1" || fail 'No such file or directory' || return
	{ [ -z "$2" ] || [ -L "$1" ] || chmod "$2" "$1"; } && stamp -m "$3" "$1" && stamp -a "$4" "$1"
}

make_dir() { [ -d "$1/" ] || mkdir -p "$1"; }

# put PATH TEMP MODE MTIME ATIME WRITER... has WRITER make TEMP, and publishes it.
put() {
	target=$1 temp=$2 mode=$3 mtime=$4 atime=$5
	shift 5
	make_dir "${target%/*}" && "$@" && set_attr "$temp" "$mode" "$mtime" "$atime" && mv -fT "$temp" "$target" && return
	rm -f "$temp" 2>/dev/null
	return 1
}

# The writers. Content is a format for printf, or lies in uploaded parts.
inline() { printf "$1" >"$temp"; }
parts() {
	size=$1
	shift
	cat "$@" >"$temp" && rm -f "$@" && { [ "$(wc -c <"$temp")" -eq "$size" ] || fail 'the upload was cut'; }
}
symlink() { ln -s -- "$1" "$temp"; }

remove_file() { rm -f "$1"; }
remove_dir() { [ ! -e "$1" ] || rmdir "$1"; }
rename() { mv -fT "$1" "$2"; }
rename_again() { { ! exists "$1" && exists "$2"; } || rename "$@"; }

# describe PATH... skips what is gone.
describe() { printf '%s\0' "$@" | xargs -0 stat -c "$format" 2>/dev/null || :; }

# as_root runs a command, with sudo if it fails without.
as_root() { "$@" 2>/dev/null || sudo -n "$@" 2>/dev/null || "$@"; }

# own_dir DIR makes a directory that belongs to the sandbox's user, unless there is one.
own_dir() { [ -d "$1" ] || { as_root mkdir -p "$1" && as_root chown "$(id -u):$(id -g)" "$1"; }; }

# prepare DIR checks the image, and prints the real path of the route's directory.
prepare() {
	for tool in cat chmod dd env find grep head ln mkdir mkfifo mv readlink rm rmdir sleep stat tail touch tr wc xargs; do
		command -v $tool >/dev/null || fail "the image has no $tool" || return
	done
	mkdir -pm 700 "$scratch" && : >"$scratch/intact" && own_dir "$1" && cd -P "$1" && printf %s "$PWD"
}

# alias_dir DIR PATH makes PATH lead to DIR.
alias_dir() {
	[ ! "$1" -ef "$2" ] || return 0
	[ ! -e "$2" ] || fail 'File exists' || return
	as_root mkdir -p "${2%/*}/" && as_root ln -s "$1" "$2"
}
