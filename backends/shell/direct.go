package shell

// Bind is one of the mounts by which a sandbox shows a direct route.
//
// Deprecated: exported only for wiring. mount.Mount makes them of routes and rules.
type Bind struct {
	// Path is the workspace path, and Source the host's. Without one, Path shows as empty.
	Path, Source string
	ReadOnly     bool
	// Covers is the file or directory of the host's that it is mounted on, if it lies
	// within another. Cause is the rule or the route that asks for it, in words.
	Covers, Cause string
	// InMount is true if Source is in the workspace's mount, which this process must not touch.
	InMount bool
}
