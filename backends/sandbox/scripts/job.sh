# A user's command. Its state is in the directory $job, so that other calls can
# follow it while the call that runs it lasts, or after that call's answer is lost.
# Making that directory is the right to start, which only one call can win.

# keep N saves a stream, up to $blocks of 512 bytes, and drops the rest.
keep() {
	(
		ulimit -f "$blocks"
		trap '' XFSZ
		exec cat >"$job/out$1"
	) || {
		: >"$job/cut"
		cat
	}
}

# end_tree kills the command's process group, and those that have left it.
end_tree() {
	read -r pid <"$job/pid" && kill -9 "-$pid" "$pid"
	for _ in 1 2 3 4 5; do
		pids=$(grep -als "DEEPMOUNT_JOB=${job##*/}" /proc/[0-9]*/environ | tr -cd '0-9\n')
		[ -n "$pids" ] || break
		kill -9 $pids
	done
} 2>/dev/null

# guard TICKS enforces the limit even if the daemon is gone. Once the command has
# ended, it stops the wait for output that a background process holds open.
guard() {
	ticks=0
	while sleep 0.2 && [ -d "$job" ] && [ ! -e "$job/exit" ]; do
		ticks=$((ticks + 1))
		[ $ticks != "$1" ] || : >"$job/stopped"
		[ ! -e "$job/stopped" ] || end_tree
	done
	for _ in 1 2 3 4 5; do
		[ -d "$job" ] && [ ! -e "$job/done" ] || return
		sleep 0.2
	done
	kill "$keeper1" "$keeper2"
}

# run TICKS DIR SHELL SCRIPT [NAME=VALUE...]
run() (
	limit=$1 dir=$2 shell=${3:-$(command -v bash || echo /bin/sh)} script=$4
	shift 4
	mkdir -pm 700 "$scratch" && mkdir "$job" || exit
	echo $$ >"$job/runner"
	cd "$dir" 2>/dev/null || {
		: >"$job/nodir"
		exit
	}
	mkfifo "$job/pipe1" "$job/pipe2" || exit
	exec >/dev/null 2>&1
	keep 1 <"$job/pipe1" &
	keeper1=$!
	keep 2 <"$job/pipe2" &
	keeper2=$!
	guard "$limit" &
	(
		exec $(command -v setsid) sh -c 'echo $$ >"$0" && exec env "$@"' "$job/pid" \
			"$@" "DEEPMOUNT_JOB=${job##*/}" "$shell" -c "$script"
	) >"$job/pipe1" 2>"$job/pipe2"
	echo $? >"$job/exit"
	wait $keeper1 $keeper2
	: >"$job/done"
)

# forbid sees to it that a command which has not started never will. That it has
# not is certain only while the scratch directory is the one from the beginning.
forbid() { [ -e "$scratch/intact" ] && mkdir "$job" 2>/dev/null && : >"$job/void"; }

stop() {
	forbid || [ -e "$job/exit" ] || {
		: >"$job/stopped"
		end_tree
	}
	for _ in 1 2 3 4 5 6 7 8 9 10; do
		[ -e "$job/pipe1" ] && [ ! -e "$job/done" ] || break
		sleep 0.1
	done
} 2>/dev/null

# report FROM1 FROM2 SIZE prints the state, the exit status and the next output.
report() {
	read -r runner <"$job/runner" && ! kill -0 "$runner" && echo orphaned
	[ -d "$job" ] || echo absent
	for flag in void nodir "done" stopped cut; do
		[ ! -e "$job/$flag" ] || echo $flag
	done
	sep
	read -r status <"$job/exit" && printf %s "$status"
	sep
	[ ! -s "$job/out1" ] || tail -c "+$1" "$job/out1" | head -c "$3"
	sep
	[ ! -s "$job/out2" ] || tail -c "+$2" "$job/out2" | head -c "$3"
	sep
} 2>/dev/null
