//go:build linux

package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// outline is what a page links to, and what of it can be linked to.
type outline struct{ links, anchors []string }

// notInAnchor is what GitHub drops from a heading to make its anchor.
var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

func readOutline(t *testing.T, file string) (o outline) {
	source, err := os.ReadFile(file)
	harness.Check(t, err)
	page := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	harness.Check(t, ast.Walk(page, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			o.links = append(o.links, string(node.Destination))
		case *ast.Image:
			o.links = append(o.links, string(node.Destination))
		case *ast.Heading:
			title := notInAnchor.ReplaceAllString(strings.ToLower(string(node.Lines().Value(source))), "")
			o.anchors = append(o.anchors, strings.ReplaceAll(title, " ", "-"))
		}
		return ast.WalkContinue, nil
	}))
	return o
}

func glob(t *testing.T, patterns ...string) (files []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join("../..", pattern))
		if len(found) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		files = append(files, found...)
	}
	return files
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range glob(t, "*.md", "docs/*.md") {
		for _, link := range readOutline(t, page).links {
			if strings.Contains(link, "://") {
				continue
			}
			path, anchor, _ := strings.Cut(link, "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, link, err)
			} else if anchor != "" && !slices.Contains(readOutline(t, target).anchors, anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, link)
			}
		}
	}
}

func TestTheREADMELinksToEveryPage(t *testing.T) {
	links := readOutline(t, "../../README.md").links
	for _, page := range glob(t, "docs/*.md") {
		if link := "docs/" + filepath.Base(page); !slices.Contains(links, link) {
			t.Errorf("the README has no link to %s", link)
		}
	}
}
