package inspector

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	gfm "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"

	"github.com/deepmount/deepmount/internal/app/api"
)

// element is a piece of a Markdown document: a tag of our choosing, or text.
// It has no address and no free attribute, so a document can neither run nor load anything.
type element struct {
	Tag      string    `json:"tag,omitempty"`
	Text     string    `json:"text,omitempty"`
	Children []element `json:"children,omitempty"`
	// Start is a list's first number, Language a code block's, and Align a cell's side.
	Start    *int   `json:"start,omitempty"`
	Language string `json:"language,omitempty"`
	Align    string `json:"align,omitempty"`
}

const (
	maxNesting    = 50
	markdownLimit = 1 << 20
)

var plainTags = map[ast.NodeKind]string{
	ast.KindDocument: "article", ast.KindParagraph: "p", ast.KindBlockquote: "blockquote", ast.KindListItem: "li",
	ast.KindThematicBreak: "hr", ast.KindCodeSpan: "code", gfm.KindStrikethrough: "del",
	gfm.KindTable: "table", gfm.KindTableHeader: "tr", gfm.KindTableRow: "tr", gfm.KindTableCell: "td",
}

// markdown answers with the outline of the document in the request.
func markdown(w http.ResponseWriter, r *http.Request) {
	source, err := io.ReadAll(http.MaxBytesReader(w, r.Body, markdownLimit))
	if err != nil {
		fail(w, err)
		return
	}
	api.WriteJSON(w, http.StatusOK, outline(source))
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
		if n.HardLineBreak() {
			e.Children = []element{{Tag: "br"}}
		} else if n.SoftLineBreak() {
			e.Text += "\n"
		}
	case *ast.RawHTML:
		e = element{Tag: "code", Text: string(n.Segments.Value(source))}
	case *ast.HTMLBlock:
		e = (element{Tag: "pre", Text: string(n.Lines().Value(source))})
		if n.HasClosure() {
			e.Text += string(n.ClosureLine.Value(source))
		}
	case *ast.FencedCodeBlock:
		e = element{Tag: "pre", Text: string(n.Lines().Value(source)), Language: string(n.Language(source))}
	case *ast.CodeBlock:
		e = element{Tag: "pre", Text: string(n.Lines().Value(source))}
	case *ast.Heading:
		e.Tag = fmt.Sprint("h", n.Level)
	case *ast.Emphasis:
		e.Tag = map[int]string{1: "em", 2: "strong"}[n.Level]
	case *ast.List:
		e.Tag = "ul"
		if n.IsOrdered() {
			e.Tag, e.Start = "ol", &n.Start
		}
	case *ast.AutoLink:
		e.Text = string(n.Label(source))
	case *ast.Link:
		after = string(n.Destination)
	case *ast.Image:
		after = "image: " + string(n.Destination)
	case *gfm.TaskCheckBox:
		e.Text = map[bool]string{false: "☐ ", true: "☑ "}[n.IsChecked]
	case *gfm.TableCell:
		if n.Alignment != gfm.AlignNone {
			e.Align = n.Alignment.String()
		}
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
