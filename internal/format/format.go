// Package format and those below it take text and give text. They touch no
// store, no file and no process. This one quotes words and paths, and suggests
// what a mistyped word was meant to be.
package format
