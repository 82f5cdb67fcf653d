package dump

import (
	"fmt"
	"slices"
	"strings"
)

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

func errDuplicateKey(key string) error { return fmt.Errorf("duplicate key %.80q", key) }

func errTooDeep() error { return fmt.Errorf("nested too deeply: the limit is %d levels", maxDepth) }

// warnOf names the first few subjects of a warning. It is empty if there are none.
func warnOf(message string, subjects []string) string {
	const shown = 3
	subjects = slices.Compact(slices.Sorted(slices.Values(subjects)))
	switch {
	case len(subjects) == 0:
		return ""
	case len(subjects) > shown:
		return fmt.Sprintf("%s: %s and %d more", message, strings.Join(subjects[:shown], ", "), len(subjects)-shown)
	}
	return message + ": " + strings.Join(subjects, ", ")
}
