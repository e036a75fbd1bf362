package tree

// Direct is a store whose files are in a directory, where commands can work without it.
type Direct interface {
	// Yield comes before and after such a command. It closes the files that the store
	// has open for writing, so that they can be run, and reports what has changed.
	Yield()
	// Reserve keeps the store's own directory in being until it is closed, so that it
	// can be hidden from commands, and returns its name.
	Reserve() (name string, err error)
	// Track returns a new tracker, which calls changed whenever it has new marks.
	Track(changed func()) Tracker
}

// Tracker says where a store has changed, by whoever's doing, so that a scan can
// leave out the rest. Its paths are absolute, from the store's root.
type Tracker interface {
	// Follow has changes to a directory and its entries mark it. Call it before listing.
	Follow(dir string)
	// Take returns the directories that were marked since the last call. If all is
	// true, any may have changed, and each must be followed again.
	Take() (dirs []string, all bool)
	// Report puts a change to a file's content on the store's feed.
	Report(file string)
	Close()
}
