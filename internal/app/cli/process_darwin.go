package cli

// awaitExit reports that there is no way here but to poll.
func awaitExit(int) bool { return false }
