package format

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the choice that word was probably meant to be, or "".
func Nearest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, least := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		distance := levenshtein.ComputeDistance(word, choice)
		if len(word) >= 3 && len(choice) >= 3 && (strings.Contains(choice, word) || strings.Contains(word, choice)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// Hint returns a sentence that offers the nearest choice, and all of them.
func Hint(word string, choices []string) string {
	all := "The choices are: " + strings.Join(choices, ", ")
	if nearest := Nearest(word, choices); nearest != "" {
		return fmt.Sprintf("Did you mean %q? %s", nearest, all)
	}
	return all
}
