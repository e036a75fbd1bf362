package journal

import (
	"strings"

	"github.com/deepmount/deepmount/backends"
)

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
	Touch                  // only the node's stamp changed; it belongs to no step
)

// Loss is why the state before a change is not known.
type Loss uint8

// The losses. Their values are stored.
const (
	LossExternal   Loss = iota + 1 // the change was made behind the mount
	LossTooLarge                   // it overwrote more than there was room for
	LossUnreadable                 // the route failed to give the old content
	LossForgotten                  // the user had it removed
	LossUnknown                    // it was not known when the pin was made
	LossUncopied                   // it was new on a direct route, and not yet read
)

// Flags are facts about a change.
type Flags uint8

// The flags. Their values are stored.
const (
	Volatile  Flags = 1 << iota // on a route that does not outlive the mount
	Shared                      // the node had other names
	Transient                   // the node was made by the same step, so nothing is saved
	Nameless                    // it had lost the name Path, and kept others that were not known
	Stamped                     // on a route that others can change, so it has stamps
	Unlisted                    // it counts for the past, and not as a change of its step
	Crossing                    // part of a rename between two routes
	Foreign                     // someone else made it, and a scan found it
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
	// Before is the node that the change found, and After the one that it left.
	// Either is zero where there was none. A move has neither.
	Before, After Stamp
}

// Is reports whether the change has any of some flags.
func (c *Change) Is(flags Flags) bool { return c.Flags&flags != 0 }

// IsExternal reports whether the change is only a route's report of one.
func (c *Change) IsExternal() bool { return c.Loss == LossExternal }

// IsListed reports whether the change counts as one of its step's.
func (c *Change) IsListed() bool { return c.Op != Touch && !c.Is(Unlisted) }

// isLandmark reports whether the change bears on other paths than its own.
func (c *Change) isLandmark() bool {
	return c.Op == Gap || c.Op == Exchange || c.Op == Move && c.Mode.IsDir() || c.Is(Shared)
}

// Stamp identifies one state of a node. The zero Stamp stands for no node.
type Stamp struct {
	Mode               backends.Mode
	UID, GID, Nlink    uint32
	Ino                uint64
	Size, Mtime, Ctime int64
	// Version is set on a remote route, where it counts instead of Ino and the times.
	Version uint64
	// Sum is a checksum of the content, or of a directory's names. Zero is none.
	Sum uint64
}

// Unknown is the stamp of a node that could not be looked at. It equals no other.
var Unknown = Stamp{Mode: 1}

// Matches reports whether nothing in the attributes says that the node has changed.
func (s Stamp) Matches(other Stamp) bool {
	switch {
	case !s.Resembles(other) || s.Size != other.Size:
		return false
	case s.Version != 0 || other.Version != 0:
		return s.Version == other.Version
	}
	// A file's ctime changes whenever another of its names comes or goes.
	linked := !s.Mode.IsDir() && (s.Nlink > 1 || other.Nlink > 1)
	return s.Ino == other.Ino && s.Mtime == other.Mtime && (s.Ctime == other.Ctime || linked)
}

// Resembles compares only the type, mode and owner.
func (s Stamp) Resembles(other Stamp) bool {
	return s != Unknown && s.Mode == other.Mode && s.UID == other.UID && s.GID == other.GID
}

// Same reports whether two stamps show that the node held the same, whatever its times.
func (s Stamp) Same(other Stamp) bool {
	if s.Sum != 0 && other.Sum != 0 {
		return s.Sum == other.Sum && s.Resembles(other)
	}
	return s.Matches(other)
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
	// Direct is true if a scan of a direct route found changes of its, and Shared
	// says why some of those may be another's.
	Direct bool
	Shared string

	// The journal keeps the rest. The step's changes lie in [First, End), and
	// the workspace as the step left it is the past at End.
	First, End, Changes uint64
	// UndoneBy is the undo that has taken all of the step back, if one has.
	UndoneBy uint64
}

// Checkpoint is a pin: a named point, for which all that it needs is kept.
type Checkpoint struct {
	Name      string
	Step, Seq uint64
	Time      int64
	// Hidden is true of a pin that users do not see as a checkpoint.
	Hidden bool
	// Root is its copy of the routes in Copied, which others can change.
	Root   Entry
	Copied []string
	// Left are the paths that it was told to leave out.
	Left []string
	// Legacy is true if format 1 stored it. It has no copy.
	Legacy bool
}

// ScanPrefix starts the name of a pin that holds the last scan of a direct route.
const ScanPrefix = "#"

// IsScan reports whether the pin is only a direct route's copy, and needs no record to be kept.
func (c *Checkpoint) IsScan() bool { return strings.HasPrefix(c.Name, ScanPrefix) }
