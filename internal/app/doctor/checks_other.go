//go:build !linux

package doctor

func checks(string) []check {
	return []check{{"fuse", func() (Status, string, string) {
		return Note, "mounting and the sandbox need Linux", serveInstead
	}}}
}
