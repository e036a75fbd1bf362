package tools

import (
	"path"
	"strings"
)

// binaryTypes holds the extensions that Deep Agents hands to a model as media.
var binaryTypes = map[string]string{
	".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif",
	".webp": "image/webp", ".heic": "image/heic", ".heif": "image/heif",

	".mp4": "video/mp4", ".mpeg": "video/mpeg", ".mpg": "video/mpeg", ".mov": "video/quicktime",
	".avi": "video/x-msvideo", ".flv": "video/x-flv", ".webm": "video/webm", ".wmv": "video/x-ms-wmv",
	".3gpp": "video/3gpp", ".mkv": "video/x-matroska",

	".wav": "audio/wav", ".mp3": "audio/mpeg", ".aiff": "audio/aiff", ".aac": "audio/aac",
	".ogg": "audio/ogg", ".flac": "audio/flac",

	".pdf": "application/pdf", ".ppt": "application/vnd.ms-powerpoint",
	".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
}

var textTypes = map[string]string{
	".css": "text/css", ".csv": "text/csv", ".htm": "text/html", ".html": "text/html",
	".js": "application/javascript", ".json": "application/json", ".markdown": "text/markdown",
	".md": "text/markdown", ".svg": "image/svg+xml", ".xml": "text/xml",
}

func extension(p string) string { return strings.ToLower(path.Ext(p)) }

func isBinary(p string, dialect Dialect) bool {
	ext := extension(p)
	return binaryTypes[ext] != "" && (ext != ".mkv" || dialect != JavaScript)
}
