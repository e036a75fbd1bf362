# The envelope of every call. It lets any bytes cross a transport that carries only
# text, maybe through a terminal, and shows whether all of them did.

sep() { printf '\0%s\0' "$mark"; }

answer() {
	echo "<$mark"
	{
		main </dev/null
		printf '\0%s.' "$mark"
	} | { gzip -1 2>/dev/null || cat; } | base64
	echo ">$mark"
}

# answer_once N is for change number N. If it comes again, it gets the first answer,
# and if it comes after a later change, none.
answer_once() {
	[ -d "$scratch" ] || mkdir -pm 700 "$scratch"
	latest=0
	[ ! -s "$scratch/latest" ] || read -r latest <"$scratch/latest"
	[ "$latest" -le "$1" ] || return
	saved=$scratch/change-$1
	# A full disk must not stand in the way of deleting something.
	if (set -C && : >"$saved") 2>/dev/null || [ ! -e "$saved" ]; then
		echo "$1" >"$scratch/latest"
		reply=$(answer)
		echo "$reply" >"$saved"
		echo "$reply"
		return
	fi
	waited=0
	until grep -q "^>" "$saved" || [ $((waited += 1)) = 150 ]; do sleep 0.2; done
	cat "$saved"
}
