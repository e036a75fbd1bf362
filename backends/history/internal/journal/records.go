package journal

import "github.com/deepmount/deepmount/backends"

// BlockSize is the unit in which content is saved and deduplicated.
const BlockSize = 64 << 10

// Op is what a change did to its path.
type Op uint8

// The operations. Their values are stored.
const (
	Create   Op = iota + 1 // the path did not exist
	Modify                 // its node was changed in place
	Replace                // another node took its place
	Remove                 // it is gone
	Move                   // its node went to Dest, which was free
	Exchange               // it swapped nodes with Dest
	Gap                    // changes may be missing here, and Dest says why
)

// Loss is why the state before a change is not known.
type Loss uint8

// The losses. Their values are stored.
const (
	LossExternal   Loss = iota + 1 // the change was made behind the mount
	LossTooLarge                   // it overwrote more than there was room for
	LossUnreadable                 // the route failed to give the old content
)

// Flags are facts about a change.
type Flags uint8

// The flags. Their values are stored.
const (
	Volatile  Flags = 1 << iota // on a route that does not outlive the mount
	Shared                      // the node had other names
	Transient                   // the node was made by the same step, so nothing is saved
	Nameless                    // it had lost the name Path, and kept others that were not known
)

// Change is what a path was before a step changed it.
//
// A file's old content is its saved blocks, laid over the first Keep bytes of
// whatever the file was next, and zeros elsewhere. So an append saves nothing,
// and a change whose Keep is zero stands alone. A symlink's target is its content.
type Change struct {
	Seq, Step  uint64
	Op         Op
	Flags      Flags
	Loss       Loss
	Path, Dest string
	// The node before the change, or after it for Create.
	Mode           backends.Mode
	UID, GID, Rdev uint32
	Ino            uint64
	Mtime          int64
	Size, Keep     int64
}

// IsMove reports whether the change has a Dest.
func (c *Change) IsMove() bool { return c.Op == Move || c.Op == Exchange }

// GapChange returns the change that marks a gap. Being about the root
// directory, it is kept for as long as a checkpoint precedes it.
func GapChange(step uint64, why string) Change {
	return Change{Step: step, Op: Gap, Path: "/", Dest: why, Mode: backends.TypeDir}
}

// Ref names a piece of content. The zero Ref is empty content.
type Ref struct {
	Hash [16]byte
	Size uint32
	// InRAM is true of content that must not reach the disk.
	InRAM bool
}

// Block is a saved piece of a file, at Index times BlockSize. Zeros pad it.
type Block struct {
	Index int64
	Ref   Ref
}

// The texts of a step.
const (
	TextCommand = iota
	TextError
	TextArguments
	TextResult
	TextOutput
	Texts
)

// Text is content for one of a step's texts.
type Text struct {
	Data  []byte
	InRAM bool
}

// Step is a unit of work.
type Step struct {
	ID                   uint64
	Kind                 string
	Time, Duration       int64
	Done, Failed         bool
	Tool, Thread, CallID string
	// Name is a process's command name, or the checkpoint made or restored.
	Name     string
	PID, UID uint32
	Undoes   uint64
	Exited   bool
	ExitCode int64
	// Paths are those that a call named; Denied holds pairs of operation and path.
	Paths, Denied []string
	// Secret is true if the step touched a path that may not be read, and Rules
	// identifies the policy that it ran under.
	Secret bool
	Rules  string
	Texts  [Texts]Ref

	// The journal keeps the rest. The step's changes lie in [First, End), and
	// the workspace as the step left it is the past at End.
	First, End, Changes uint64
}

// Checkpoint is a named point.
type Checkpoint struct {
	Name      string
	Step, Seq uint64
	Time      int64
}
