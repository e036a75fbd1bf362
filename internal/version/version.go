// Package version holds the release's number.
package version

// Version is the number of this release. The packages take theirs from it.
const Version = "0.1.0"
