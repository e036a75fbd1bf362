package tools

import (
	"path"
	"slices"
	"strings"

	"github.com/gabriel-vasile/mimetype"

	"github.com/deepmount/deepmount/internal/format/text"
)

// mediaExtensions are those of the files that Deep Agents hands to a model as media.
var mediaExtensions = strings.Fields(`.png .jpg .jpeg .gif .webp .heic .heif
	.mp4 .mpeg .mpg .mov .avi .flv .webm .wmv .3gpp .mkv .wav .mp3 .aiff .aac .ogg .flac .pdf .ppt .pptx`)

const unknownType = "application/octet-stream"

var textTypes = map[string]string{
	".css": "text/css", ".csv": "text/csv", ".htm": "text/html", ".html": "text/html",
	".js": "application/javascript", ".json": "application/json", ".markdown": "text/markdown",
	".md": "text/markdown", ".svg": "image/svg+xml", ".xml": "text/xml",
}

func extension(p string) string { return strings.ToLower(path.Ext(p)) }

func namedAsMedia(p string, dialect Dialect) bool {
	ext := extension(p)
	return slices.Contains(mediaExtensions, ext) && (ext != ".mkv" || dialect != JavaScript)
}

// typeOf returns the type of a file's bytes, and whether they are text in some encoding.
func typeOf(head []byte) (mediaType string, isText bool) {
	found := mimetype.Detect(head)
	for kind := found; kind != nil; kind = kind.Parent() {
		switch {
		case kind.Is("text/plain"):
			return unknownType, true
		case kind.Is("image/png"): // as which models take an animated one
			found = kind
		}
	}
	return found.String(), false
}

// holdsBytes reports whether a read gives a file as base64. Text in the wrong
// encoding is not such a file, and nor is text under an image's name.
func holdsBytes(head []byte, encoding text.Encoding, args ReadArgs) bool {
	if args.Encoding == asBase64 {
		return true
	}
	if args.Encoding != "" && !encoding.IsUTF8() {
		return false
	}
	media, valid := namedAsMedia(args.FilePath, args.Dialect), encoding.Sniff(head) == 0
	if !media && (text.Encoding{}).Sniff(head) == 0 {
		return false
	}
	mediaType, isText := typeOf(head)
	if mediaType == unknownType && valid && !encoding.IsUTF8() && !encoding.LooksBinary(head) {
		isText = true // such as UTF-16 without a byte order mark
	}
	return !isText || media && !valid
}
