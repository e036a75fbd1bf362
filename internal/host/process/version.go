package process

// Version is the number of this release. The packages take theirs from it.
const Version = "0.2.0"
