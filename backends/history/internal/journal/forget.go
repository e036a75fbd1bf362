package journal

// Erasure names what is to be removed for good.
type Erasure struct {
	// Changes lose their content.
	Changes []uint64
	// Texts holds, by step, the texts that it loses.
	Texts map[uint64][]int
}

// Erase takes content from its records, and then rewrites the log without all
// content that no record and no pin refers to.
func (j *Journal) Erase(e Erasure) error {
	j.pruning.Lock()
	defer j.pruning.Unlock()
	if err := j.fold(); err != nil {
		return err
	}
	err := j.edit(func(b *batch) {
		for _, seq := range e.Changes {
			if c := b.change(seq); c != nil {
				c.Keep, c.Loss = 0, LossForgotten
				for _, block := range b.view.Blocks(seq) {
					b.set(blocksBucket, key(nil, seq, uint64(block.Index)), nil)
				}
			}
		}
		for id, texts := range e.Texts {
			if s := b.step(id); s != nil {
				for _, i := range texts {
					s.Texts[i] = Forgotten
				}
			}
		}
	})
	if err != nil {
		return err
	}
	if _, err := j.measure(); err != nil {
		return err
	}
	if err := j.sweep(0); err != nil {
		return err
	}
	return syncPath(j.dir)
}

// Forgotten is the Ref of a text that was erased. No content has its hash.
var Forgotten = Ref{Size: 1}
