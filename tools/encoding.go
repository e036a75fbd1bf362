package tools

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/tree"
)

// asBase64 is the encoding argument that asks for bytes, and not for text.
const asBase64 = "base64"

// encodingOf returns the encoding that a call names for a file, or else its
// route's. With a name, id is the directory that the file would be made below.
func (t *Toolbox) encodingOf(named string, id backends.ID, name string) (text.Encoding, error) {
	if named == "" {
		return tree.EncodingOf(t.b, id, name), nil
	}
	e, err := text.Lookup(named)
	if err != nil {
		return e, fail(CodeInvalidArgument, "%v. To write content unconverted, use utf-8 or base64", err)
	}
	return e, nil
}

// notText is the error for a file that is not in the encoding it was taken for.
func notText(path string, cause any) *Error {
	return fail(CodeNotText, "%s: %v; set encoding to the file's own, such as utf-8, latin-1, gbk or shift_jis, or convert it with iconv", path, cause)
}

// unencodable words an encoder's error, if there is one.
func unencodable(path string, cause error) error {
	if cause == nil {
		return nil
	}
	return fail(CodeInvalidArgument, "%s: %v, so nothing was written; use other characters, or write the whole file with the encoding utf-8", path, cause)
}

func decodeBase64(content string) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(content)
	if err != nil {
		return nil, fail(CodeInvalidArgument, "content must be padded standard base64 here: %v", err)
	}
	return data, nil
}

// encodeFile returns the bytes of a whole file at the end of a trail.
func (t *Toolbox) encodeFile(tr *trail, given, content, named string) ([]byte, error) {
	if named == asBase64 {
		return decodeBase64(content)
	}
	e, err := t.encodingOf(named, tr.last().ID, strings.Join(tr.missing, "/"))
	if err != nil {
		return nil, err
	}
	data, err := e.EncodeFile([]byte(content))
	return data, unencodable(given, err)
}

// encodeAddition returns the bytes to append to a file. Of one that may not be
// read, it tells nothing.
func (t *Toolbox) encodeAddition(ctx context.Context, tr *trail, args AppendArgs) ([]byte, error) {
	n := tr.last()
	if args.Encoding == asBase64 || n.Size == 0 {
		return t.encodeFile(tr, args.FilePath, args.Content, args.Encoding)
	}
	e, err := t.encodingOf(args.Encoding, n.ID, "")
	if err != nil {
		return nil, err
	}
	switch refusal := t.checkRules(ctx, n, mayRead); {
	case errors.Is(refusal, tree.ErrNeedsApproval):
		return nil, refusal
	case refusal == nil:
		e, err = t.checkAddition(ctx, n, e, args)
	}
	if err != nil {
		return nil, err
	}
	data, err := e.Encode([]byte(args.Content))
	return data, unencodable(args.FilePath, err)
}

// checkAddition returns a file's encoding, unless the text would add a second.
func (t *Toolbox) checkAddition(ctx context.Context, n node, e text.Encoding, args AppendArgs) (text.Encoding, error) {
	var head [4]byte
	size, err := t.b.ReadAt(ctx, n.ID, head[:], 0)
	e = e.Of(head[:size])
	if err != nil || e.HasMark() || e.IsNeutral(args.Content) {
		return e, err
	}
	file, err := readAll(io.LimitReader(t.plain(ctx, n.Attr), maxScan), min(n.Size, maxScan))
	if err != nil {
		return e, err
	}
	if n.Size > maxScan {
		file = e.TrimPartial(file)
	}
	if err := e.CheckAddition(file, args.Content); err != nil {
		return e, notText(args.FilePath, err)
	}
	return e, nil
}
