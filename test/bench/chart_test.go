//go:build bench && linux

package bench_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
)

// drawChart draws the first four subjects of a table as bars, in an SVG file.
func drawChart(t *testing.T, path string, rows [][]string) {
	const left, top, bar, group, span = 130, 50, 9, 48, 540.0
	colours := []string{"#9aa3af", "#2458d3", "#1a9850", "#e08214"}
	value := func(cell string) float64 {
		v, _ := strconv.ParseFloat(strings.TrimSuffix(cell, " ✗"), 64)
		return v
	}
	longest := 1.0
	for _, row := range rows[1:] {
		for _, cell := range row[2:][:len(colours)] {
			longest = max(longest, value(cell))
		}
	}
	var svg strings.Builder
	height := top + group*(len(rows)-1)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="720" height="%d" font-family="sans-serif" font-size="12">`+"\n", height)
	fmt.Fprint(&svg, `<rect width="100%" height="100%" fill="#fff"/>`+"\n")
	fmt.Fprintf(&svg, `<text x="%d" y="16">Time, as a multiple of a plain directory's (the dashed line). Shorter is better.</text>`+"\n", left)
	for i, colour := range colours {
		fmt.Fprintf(&svg, `<text x="%d" y="36" fill="%s" font-weight="bold">%s</text>`+"\n", left+90*i, colour, rows[0][2+i])
	}
	for r, row := range rows[1:] {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-8, top+group*r+24, row[0])
		for i, colour := range colours {
			if v, y := value(row[2+i]), top+group*r+(bar+1)*i; v > 0 {
				fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d" font-size="9">%.1f</text>`+"\n",
					left, y, span*v/longest, bar, colour, left+span*max(v, 1)/longest+4, y+bar-1, v)
			}
		}
	}
	fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#000" stroke-dasharray="3"/>`+"\n</svg>\n", left+span/longest, top-4, height)
	check(t, os.WriteFile(path, []byte(svg.String()), 0o644))
}
