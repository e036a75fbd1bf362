package tools

// SetUID makes permission bits bind the toolbox as they would that user.
func (t *Toolbox) SetUID(uid uint32) { t.uid = uid }
