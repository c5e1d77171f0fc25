package event

import (
	"errors"
	"fmt"
	"strings"
)

// Suggest returns the choice that word is probably a misspelling of, or "".
func Suggest(word string, choices []string) string {
	word = strings.ToLower(word)
	best, limit := "", min(max(len(word)/3, 1), 3)
	if len(word) == 4 || len(word) == 5 {
		limit = 2
	}
	for _, choice := range choices {
		if d := distance(word, strings.ToLower(choice), limit); d <= limit {
			best, limit = choice, d-1
		}
	}
	if best != "" || len(word) < 3 {
		return best
	}
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		if strings.HasPrefix(lower, word) || len(lower) > 3 && strings.HasPrefix(word, lower) {
			return choice
		}
	}
	return ""
}

// Unknown returns the error for a word that is none of the choices. It suggests
// the near one, and lists them unless they are many.
func Unknown(what, word string, choices []string) error {
	const most = 40
	msg := fmt.Sprintf("unknown %s %q%s", what, word, didYouMean(word, choices))
	if len(choices) > 0 && len(choices) <= most {
		msg += " (valid: " + strings.Join(choices, ", ") + ")"
	}
	return errors.New(msg)
}

func didYouMean(word string, choices []string) string {
	if near := Suggest(word, choices); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

// distance counts the insertions, deletions, changes and swaps of neighbours that
// turn a into b. Past limit it may return any larger number.
func distance(a, b string, limit int) int {
	if len(a)-len(b) > limit || len(b)-len(a) > limit {
		return limit + 1
	}
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, old, row = old, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
