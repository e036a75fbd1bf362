package patch

import (
	"bytes"
	"compress/zlib"
	"encoding/ascii85"
	"fmt"
	"slices"
)

const (
	base85      = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	lineLengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
)

// literal writes data as one hunk of a binary patch: deflated, then in lines of
// base 85 that each start with their length.
func literal(out *bytes.Buffer, data []byte) {
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	_, _ = z.Write(data) // a bytes.Buffer does not fail
	_ = z.Close()
	fmt.Fprintf(out, "literal %d\n", len(data))
	for line := range slices.Chunk(packed.Bytes(), len(lineLengths)) {
		out.WriteByte(lineLengths[len(line)-1])
		for group := range slices.Chunk(line, 4) {
			var word [4]byte
			copy(word[:], group)
			digits := [5]byte{'!', '!', '!', '!', '!'}
			if word != [4]byte{} { // ascii85 has a short form for zeros, which git lacks
				ascii85.Encode(digits[:], word[:])
			}
			for _, digit := range digits {
				out.WriteByte(base85[digit-'!'])
			}
		}
		out.WriteByte('\n')
	}
	out.WriteByte('\n')
}
