package text

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"
)

var newline = []byte{'\n'}

// Window asks for some lines of a text.
type Window struct {
	Offset, Limit int  // lines to skip, and the most to return
	Skip          int  // bytes of the first line to skip
	MaxBytes      int  // the most bytes to return
	Count         bool // read on to the end, to count the lines
}

// Page is the lines in a [Window].
type Page struct {
	Text  []byte
	Lines int  // in Text
	Total int  // in the whole text, if that was read to its end
	More  bool // lines follow the page
	Cut   bool // MaxBytes ended the page
	// MidLine says that the cut came within the page's only line.
	MidLine bool
}

// ErrSkip says that a window's Skip is not at a character of its first line.
var ErrSkip = errors.New("no character of the line starts there")

// ReadPage reads a window of r, whose lines end in LF, through buf.
func ReadPage(r io.Reader, buf []byte, w Window) (Page, error) {
	var (
		page    Page
		ended   int  // lines that have ended
		midLine bool // and another has begun
		skip    = w.Skip
	)
	for {
		n, err := r.Read(buf)
		if block := buf[:n]; n > 0 {
			count := bytes.Count(block, newline)
			if ended+count >= w.Offset && !page.Cut && page.Lines < w.Limit {
				rest := block[lineStart(block, w.Offset-ended):]
				skipped := rest[:min(skip, len(rest))]
				if bytes.Contains(skipped, newline) {
					return Page{}, ErrSkip
				}
				skip -= len(skipped)
				page.take(rest[len(skipped):], w)
			}
			ended, midLine = ended+count, block[n-1] != '\n'
		}
		seen := ended
		if midLine {
			seen++
		}
		switch full := page.Cut || page.Lines == w.Limit; {
		case w.Skip > 0 && len(page.Text) > 0 && !utf8.RuneStart(page.Text[0]),
			w.Skip > 0 && len(page.Text) == 0 && err == io.EOF && seen > w.Offset:
			return Page{}, ErrSkip
		case err == io.EOF:
			if !full && len(page.Text) > 0 && midLine {
				page.Lines++
			}
			page.Total, page.More = seen, seen-page.Lines > w.Offset
			return page, nil
		case err != nil:
			return Page{}, err
		case full && !w.Count && (page.Cut || seen-page.Lines > w.Offset):
			page.More = true
			return page, nil
		}
	}
}

// take adds as much of block as the window has room for.
func (p *Page) take(block []byte, w Window) {
	block = block[:lineStart(block, w.Limit-p.Lines)]
	if room := w.MaxBytes - len(p.Text); len(block) > room {
		block, p.Cut = block[:room], true
	}
	p.Text = append(p.Text, block...)
	p.Lines += bytes.Count(block, newline)
	switch {
	case p.Cut && p.Lines == 0:
		p.Text, p.Lines, p.MidLine = TrimPartial(p.Text), 1, true
	case p.Cut:
		p.Text = p.Text[:bytes.LastIndexByte(p.Text, '\n')+1]
	}
}

// lineStart returns the position after n newlines, or the end of text.
func lineStart(text []byte, n int) int {
	at := 0
	for ; n > 0; n-- {
		i := bytes.IndexByte(text[at:], '\n')
		if i < 0 {
			return len(text)
		}
		at += i + 1
	}
	return at
}
