package disk

// queue has no counterpart here: kqueue needs a descriptor for every file, and
// FSEvents needs cgo. There is never one, so all attributes carry a TTL.
type queue struct{}

func watchLimit() int  { return 0 }
func newQueue() *queue { return nil }

func (*queue) start(func())                        {}
func (*queue) stop()                               {}
func (*queue) close()                              {}
func (*queue) add(int) (int32, bool)               { return 0, false }
func (*queue) addPath(string) (int32, bool)        { return 0, false }
func (*queue) addAbove(string, bool) (int32, bool) { return 0, false }
func (*queue) remove(int32)                        {}
func (*queue) read() []event                       { return nil }
