package spec

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var sizeSyntax = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([KMGTP])(i?B|i)?|B)?$`)

// ParseSize reads a positive number of bytes. As in coreutils, K, M and G are
// powers of 1024, like KiB, MiB and GiB, while KB, MB and GB are powers of 1000.
func ParseSize(text string) (int64, error) {
	if parts := sizeSyntax.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
		size, _ := strconv.ParseFloat(parts[1], 64)
		base := 1024.0
		if strings.EqualFold(parts[3], "B") {
			base = 1000
		}
		for range strings.Index("-KMGTP", strings.ToUpper(parts[2])) {
			size *= base
		}
		if size >= 1 && size < 1<<62 {
			return int64(size), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size: write a number above zero with a unit, like 512MiB or 2G", text)
}

// FormatSize writes a number of bytes for people.
func FormatSize(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	size, unit := float64(bytes)/1024, 0
	for ; size >= 1024 && unit < 5; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}
