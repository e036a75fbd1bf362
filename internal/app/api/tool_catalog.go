package api

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/tools"
)

// Effect is what a tool may do to the workspace.
type Effect uint8

// The effects.
const (
	Reads    Effect = iota
	Adds            // it loses nothing that was there
	Destroys        // it may overwrite or delete
)

// Tool is one entry of the catalog.
type Tool struct {
	Name, Description string
	Effect            Effect

	args, result reflect.Type
	call         func(ctx context.Context, box *tools.Toolbox, args any) (any, error)
}

func define[A, R any](name string, effect Effect, method func(*tools.Toolbox, context.Context, A) (R, error), description string) Tool {
	return Tool{
		Name: name, Description: description, Effect: effect,
		args: reflect.TypeFor[A](), result: reflect.TypeFor[R](),
		call: func(ctx context.Context, box *tools.Toolbox, args any) (any, error) {
			return method(box, ctx, *args.(*A))
		},
	}
}

var catalog = []Tool{
	define("ls", Reads, (*tools.Toolbox).Ls,
		"List one directory of the workspace, with sizes and times. Paths start at /, the top of the workspace."),
	define("read_file", Reads, (*tools.Toolbox).ReadFile,
		"Read a page of a text file's lines, or all of an image or other binary file. Use offset and limit for a long file."),
	define("write_file", Destroys, (*tools.Toolbox).WriteFile,
		"Create a file, or overwrite all of one. To change part of a file, use edit_file."),
	define("edit_file", Destroys, (*tools.Toolbox).EditFile,
		"Replace an exact text in a file, and keep everything else as it is."),
	define("glob", Reads, (*tools.Toolbox).Glob,
		"Find files by name or path, such as *.py or src/**/test_*.go."),
	define("grep", Reads, (*tools.Toolbox).Grep,
		"Find the lines that hold a text, in one file or in all below a directory."),
	define("delete", Destroys, (*tools.Toolbox).Delete,
		"Delete a file, or a directory with everything in it."),
	define("move", Destroys, (*tools.Toolbox).Move,
		"Move or rename a file or a directory."),
	define("copy", Destroys, (*tools.Toolbox).Copy,
		"Copy a file or a directory, without reading it yourself."),
	define("append", Adds, (*tools.Toolbox).Append,
		"Add text at the end of a file."),
	define("execute", Destroys, (*tools.Toolbox).Execute,
		"Run a shell command in the workspace, and return its output and exit code."),
}

// LookupTool finds a tool by its name.
func LookupTool(name string) (Tool, bool) {
	i := slices.IndexFunc(catalog, func(t Tool) bool { return t.Name == name })
	if i < 0 {
		return Tool{}, false
	}
	return catalog[i], true
}

// NewResult returns a pointer to a zero result of the tool.
func (t Tool) NewResult() any { return reflect.New(t.result).Interface() }

// offered returns the names of the tools that a workspace grants.
func offered(canExecute bool) []string {
	var names []string
	for _, t := range catalog {
		if t.Name != "execute" || canExecute {
			names = append(names, t.Name)
		}
	}
	return names
}

// jsonName returns a field's key, and whether it may be left out.
func jsonName(f reflect.StructField) (name string, optional bool) {
	name, _, optional = strings.Cut(f.Tag.Get("json"), ",")
	return name, optional
}
