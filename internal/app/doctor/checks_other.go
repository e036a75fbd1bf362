//go:build !linux

package doctor

var checks = []check{{"fuse", func() (Status, string, string) {
	return Note, "mounting and the sandbox need Linux", serveInstead
}}}
