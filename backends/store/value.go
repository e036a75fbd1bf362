package store

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// An item is a row of the store. It is not changed once the index has it.
type item struct {
	address
	// stamp changes whenever the row is written.
	stamp uint64
	// head is nil until it is fetched. A metadata item always has one.
	*head
	// data is a file's content, if that was asked for.
	data []byte
}

// head is what an item's value says, apart from the content.
type head struct {
	// foreign marks a value that is neither a file nor metadata.
	foreign bool
	meta    *meta

	version           string
	size              int64
	created, modified string // as they are written
	mtime             time.Time
}

// isFile reports whether there is an item that is, or may turn out to be, a file.
func (it *item) isFile() bool { return it != nil && (it.head == nil || !it.foreign) }

// setTimes takes a value's timestamps, and the row's in case they are no times.
func (h *head) setTimes(created, modified string, updated time.Time) {
	h.created, h.modified, h.mtime = created, modified, updated
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05.999999999"} {
		if t, err := time.Parse(layout, modified); err == nil {
			h.mtime = t
			return
		}
	}
}

// decodeText returns the bytes that a string content stands for. Text that is
// marked as base64 and is not comes from a stock write over a binary file.
func decodeText(content []byte, encoding string) []byte {
	if encoding == "base64" && !bytes.ContainsAny(content, "\r\n") {
		if data, err := base64.StdEncoding.AppendDecode([]byte{}, content); err == nil {
			return data
		}
	}
	return content
}

// decodeShape returns the bytes of a content that is not a string: an array of
// lines, or what JSON makes of a Uint8Array or a Buffer.
func decodeShape(content []byte) (data []byte, ok bool) {
	if bytes.HasPrefix(content, []byte("[")) {
		var lines []string
		err := json.Unmarshal(content, &lines)
		return []byte(strings.Join(lines, "\n")), err == nil
	}
	var byIndex map[int]byte
	if json.Unmarshal(content, &byIndex) == nil && byIndex != nil {
		data = make([]byte, len(byIndex))
		for i, b := range byIndex {
			if i < 0 || i >= len(data) {
				return nil, false
			}
			data[i] = b
		}
		return data, true
	}
	var buffer struct {
		Type string `json:"type"`
		Data []byte `json:"data"`
	}
	err := json.Unmarshal(content, &buffer)
	return buffer.Data, err == nil && buffer.Type == "Buffer"
}

// fileValue is the value that is written for a file. Both languages read it.
type fileValue struct {
	Content  string `json:"content"`
	Encoding string `json:"encoding"`
	Created  string `json:"created_at"`
	Modified string `json:"modified_at"`
}

func newFileValue(data []byte, created, modified string) fileValue {
	// jsonb cannot hold U+0000.
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return fileValue{string(data), "utf-8", created, modified}
	}
	return fileValue{base64.StdEncoding.EncodeToString(data), "base64", created, modified}
}

// timestamp writes a time as Python does. What Python could not read back
// becomes 1970, and the true time goes into the metadata.
func timestamp(t time.Time) string {
	t = t.UTC()
	if t.Year() < 1 || t.Year() > 9999 {
		t = time.Unix(0, 0).UTC()
	}
	return t.Format("2006-01-02T15:04:05.000000+00:00")
}

func formatVersion(hash uint64) string { return strconv.FormatUint(hash, 36) }
