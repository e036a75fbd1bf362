package inspector

import (
	"bytes"
	"fmt"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	gfm "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// element is a piece of a Markdown document: a tag of our choosing, or text.
// It has no attributes, so a document can neither run nor load anything.
type element struct {
	Tag      string    `json:"tag,omitempty"`
	Text     string    `json:"text,omitempty"`
	Children []element `json:"children,omitempty"`
}

const maxNesting = 50

var plainTags = map[ast.NodeKind]string{
	ast.KindDocument: "article", ast.KindParagraph: "p", ast.KindBlockquote: "blockquote", ast.KindListItem: "li",
	ast.KindThematicBreak: "hr", ast.KindCodeSpan: "code", gfm.KindStrikethrough: "del",
	gfm.KindTable: "table", gfm.KindTableHeader: "tr", gfm.KindTableRow: "tr", gfm.KindTableCell: "td",
}

func outline(source []byte) element {
	source = bytes.TrimPrefix(source, []byte("\ufeff"))
	return convert(goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader(source)), source, 0)
}

func convert(node ast.Node, source []byte, depth int) element {
	e, after := element{Tag: plainTags[node.Kind()]}, ""
	switch n := node.(type) {
	case *ast.Text:
		value := n.Value(source)
		if !n.IsRaw() {
			value = util.UnescapePunctuations(util.ResolveEntityNames(util.ResolveNumericReferences(value)))
		}
		e.Text = string(value)
		if n.SoftLineBreak() || n.HardLineBreak() {
			e.Text += "\n"
		}
	case *ast.RawHTML:
		e = element{Tag: "code", Text: string(n.Segments.Value(source))}
	case *ast.HTMLBlock:
		e = (element{Tag: "pre", Text: string(n.Lines().Value(source))})
		if n.HasClosure() {
			e.Text += string(n.ClosureLine.Value(source))
		}
	case *ast.CodeBlock, *ast.FencedCodeBlock:
		e = element{Tag: "pre", Text: string(n.Lines().Value(source))}
	case *ast.Heading:
		e.Tag = fmt.Sprint("h", n.Level)
	case *ast.Emphasis:
		e.Tag = map[int]string{1: "em", 2: "strong"}[n.Level]
	case *ast.List:
		e.Tag = map[bool]string{false: "ul", true: "ol"}[n.IsOrdered()]
	case *ast.AutoLink:
		e.Text = string(n.Label(source))
	case *ast.Link:
		after = string(n.Destination)
	case *ast.Image:
		after = "image: " + string(n.Destination)
	case *gfm.TaskCheckBox:
		e.Text = map[bool]string{false: "☐ ", true: "☑ "}[n.IsChecked]
	case *gfm.TableCell:
		if n.Parent().Kind() == gfm.KindTableHeader {
			e.Tag = "th"
		}
	}
	for child := node.FirstChild(); child != nil && depth < maxNesting; child = child.NextSibling() {
		e.Children = append(e.Children, convert(child, source, depth+1))
	}
	if after != "" {
		e.Children = append(e.Children, element{Tag: "small", Text: " (" + after + ")"})
	}
	return e
}
