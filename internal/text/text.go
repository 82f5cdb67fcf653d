// Package text formats counts, lists and sizes, and makes text safe to print.
package text

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// Count returns "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// ShortList joins names with commas. Of more than six it gives five, and counts the rest.
func ShortList(names []string) string {
	const most = 5
	if len(names) <= most+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Clean makes text from the cluster safe to print. A pod's name cannot steer a
// terminal, but an annotation or a status message could.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n', r == '\t':
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r), r == '\u2028', r == '\u2029':
			return -1
		}
		return r
	}, text)
}

// Size returns a number of bytes as "512 MiB" or "1.5 GiB".
func Size(bytes int64) string {
	size := float64(bytes)
	unit := "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size < 1024 {
			break
		}
		size /= 1024
		unit = next
	}
	return strconv.FormatFloat(math.Round(size*10)/10, 'f', -1, 64) + " " + unit
}

// Duration returns a number of seconds as "40 s", "4 min" or "2 h 5 min", no more exact than is of use.
func Duration(seconds float64) string {
	const (
		minute         = 60
		hour           = 60 * minute
		day            = 24 * hour
		minutesPerHour = 60
	)
	minutes := int(math.Round(seconds / minute))
	switch {
	case seconds < 99.5:
		return fmt.Sprintf("%.0f s", max(seconds, 1))
	case minutes < 100:
		return fmt.Sprintf("%d min", minutes)
	case seconds >= 4*day:
		return fmt.Sprintf("%.0f days", seconds/day)
	case minutes%minutesPerHour == 0:
		return fmt.Sprintf("%.0f h", seconds/hour)
	default:
		return fmt.Sprintf("%d h %d min", minutes/minutesPerHour, minutes%minutesPerHour)
	}
}
