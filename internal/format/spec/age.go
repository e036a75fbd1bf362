package spec

import (
	"fmt"
	"strings"
	"time"
)

// ParseAge reads a positive duration as Go writes them, or a number of days such as "30d".
func ParseAge(text string) (time.Duration, error) {
	hours, scale := text, time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		hours, scale = days+"h", 24
	}
	age, err := time.ParseDuration(hours)
	if err != nil || age <= 0 || age*scale/scale != age {
		return 0, fmt.Errorf("%q is not a length of time: write a number above zero with a unit, like 90s, 15m, 12h or 30d", text)
	}
	return age * scale, nil
}
