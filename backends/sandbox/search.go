package sandbox

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// Limits on the content that a search fetches ahead.
const (
	maxFetchedFile  = 1 << 20
	maxFetchedTotal = 32 << 20
	maxFetchedFiles = 2000
)

// maxPattern keeps grep's command line short. A part of the text does as a filter.
const maxPattern = 1000

func (f files) Search(ctx context.Context, dir string, q backends.Query) ([]wholefile.Match, error) {
	top := f.remote(dir)
	ops := newOperations()
	ops.act("need_dir", top)
	ops.try("search", append([]string{top}, grepOptions(q)...)...)
	outcomes, err := ops.run(ctx, f.box.ask)
	if err != nil {
		return nil, err
	}
	if err := outcomes[0].err(); err != nil {
		return nil, err
	}
	entries, err := parseEntries(outcomes[1].data)
	if err := cmp.Or(err, outcomes[1].walkErr()); err != nil {
		return nil, f.box.failure(err)
	}
	var matches []wholefile.Match
	for _, e := range entries {
		// Whatever the sandbox prints, a match lies below the directory searched.
		if below, ok := strings.CutPrefix(path.Clean(e.Path), strings.TrimSuffix(top, "/")+"/"); ok && e.Mode.IsFile() {
			e.Path = path.Join(dir, below)
			matches = append(matches, wholefile.Match{Entry: e})
		}
	}
	if q.Content {
		err = f.fetch(ctx, matches)
	}
	return matches, err
}

// grepOptions returns options with which grep, working on bytes, finds at least the
// files that q asks for. If there are none, every file is wanted.
func grepOptions(q backends.Query) []string {
	pieces := strings.FieldsFunc(q.Literal, func(r rune) bool {
		return r == 0 || r == '\n' || r == '\r' || r == utf8.RuneError || q.IgnoreCase && r >= utf8.RuneSelf
	})
	if len(pieces) == 0 {
		return nil
	}
	longest := slices.MaxFunc(pieces, func(a, b string) int { return len(a) - len(b) })
	escaper := strings.NewReplacer(`\`, `\\`, `.`, `\.`, `*`, `\*`, `[`, `\[`, `^`, `\^`, `$`, `\$`)
	options := []string{"-e", escaper.Replace(longest[:min(len(longest), maxPattern)]), "-e", "^\xff\xfe", "-e", "^\xfe\xff"}
	if q.IgnoreCase {
		// The Kelvin sign, the long s and the dotted I fold to letters of ASCII.
		options = append(options, "-i", "-e", "\u212a", "-e", "\u017f", "-e", "\u0130")
	}
	return options
}

// fetch adds the content of the small matches, many to a call.
func (f files) fetch(ctx context.Context, matches []wholefile.Match) error {
	var total int64
	for rest := matches[:min(len(matches), maxFetchedFiles)]; len(rest) > 0 && total < maxFetchedTotal; {
		ops := newOperations()
		var batch []*wholefile.Match
		for full := total + chunkSize; len(rest) > 0 && total < full; rest = rest[1:] {
			if m := &rest[0]; m.Size <= maxFetchedFile {
				ops.try("get", f.remote(m.Path), "0", itoa(m.Size/blockSize+1))
				batch, total = append(batch, m), total+m.Size
			}
		}
		if len(batch) == 0 {
			break
		}
		outcomes, err := ops.run(ctx, f.box.ask)
		if err != nil {
			return err
		}
		for i, m := range batch {
			if e, data, err := outcomes[i].content(); err == nil && e.Version == m.Version && int64(len(data)) == m.Size {
				m.Data = slices.Clone(data)
			}
		}
	}
	return nil
}
