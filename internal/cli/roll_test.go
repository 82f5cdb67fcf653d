package cli

import (
	"testing"
	"time"
	_ "time/tzdata" // The machine may have no zones.
)

func TestParseDeadline(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct{ now, value, want string }{
		"later today":                    {"2026-01-10 01:00", "05:00", "2026-01-10T05:00:00+01:00"},
		"one digit":                      {"2026-01-10 01:00", "5:00", "2026-01-10T05:00:00+01:00"},
		"tomorrow, in another month":     {"2026-01-31 22:00", "05:00", "2026-02-01T05:00:00+01:00"},
		"lately passed":                  {"2026-01-10 12:59", "05:00", "2026-01-10T05:00:00+01:00"},
		"passed 8 hours ago":             {"2026-01-10 13:00", "05:00", "2026-01-11T05:00:00+01:00"},
		"lately passed, before midnight": {"2026-01-01 00:10", "23:30", "2025-12-31T23:30:00+01:00"},
		"the clocks go forward":          {"2026-03-28 22:00", "05:00", "2026-03-29T05:00:00+02:00"},
		"the clocks go back":             {"2026-10-24 22:00", "05:00", "2026-10-25T05:00:00+01:00"},
		"RFC 3339":                       {"2026-01-10 01:00", "2026-01-12T04:00:00Z", "2026-01-12T04:00:00Z"},
		"a duration":                     {"2026-01-10 22:00", "4h30m", "2026-01-11T02:30:00+01:00"},
		"no such hour":                   {"2026-01-10 01:00", "24:30", ""},
		"no unit":                        {"2026-01-10 01:00", "5", ""},
		"no time at all":                 {"2026-01-10 01:00", "0s", ""},
		"a negative duration":            {"2026-01-10 01:00", "-1h", ""},
		"no zone":                        {"2026-01-10 01:00", "2026-01-12T04:00:00", ""},
		"the zero time, which is none":   {"2026-01-10 01:00", "0001-01-01T00:00:00Z", ""},
		"nothing":                        {"2026-01-10 01:00", "", ""},
	} {
		now, err := time.ParseInLocation("2006-01-02 15:04", test.now, berlin)
		if err != nil {
			t.Fatal(err)
		}
		got, err := parseDeadline(test.value, now)
		if (err != nil) != (test.want == "") || err == nil && got.Format(time.RFC3339) != test.want {
			t.Errorf("%s: got %s and %v, want %q", name, got.Format(time.RFC3339), err, test.want)
		}
	}
}
