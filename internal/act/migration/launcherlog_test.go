package migration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// logLine has a launcher's fields in their order. The rates are in megabits.
func logLine(migration string, pass, remaining, bandwidth, dirtyRate int) string {
	const format = `{"component":"virt-launcher","level":"info","msg":"Migration info for %s: TimeElapsed:4000ms ` +
		`DataProcessed:9MiB DataRemaining:%dMiB DataTotal:8192MiB ` +
		`MemoryProcessed:9MiB MemoryRemaining:1MiB MemoryTotal:8192MiB ` +
		`MemoryBandwidth:%dMbps DirtyRate:%dMbps Iteration:%d PostcopyRequests:0 ` +
		`ExpectedDowntime:300ms DiskMbps:0"}` + "\n"
	return fmt.Sprintf(format, migration, remaining, bandwidth, dirtyRate, pass)
}

func samples(version, log string) (found []report.Copy) {
	release := fixture.Snapshot(fixture.KubeVirt(version)).KubeVirtRelease()
	newLauncherLog("ours", release).scan(strings.NewReader(log), func(entry logEntry) {
		if !entry.stuck {
			found = append(found, entry.Copy)
		}
	})
	return found
}

func TestWhatALineOfProgressSays(t *testing.T) {
	line := logLine("ours", 3, 125, 1000, 200)
	usual := report.Copy{
		Pass:                3,
		RemainingBytes:      125 << 20,
		BytesPerSecond:      125e6,
		DirtyBytesPerSecond: 25e6,
		Left:                1310720 * time.Microsecond,
	}
	for name, test := range map[string]struct {
		version, line string
		want          report.Copy
	}{
		"the usual":               {"v1.9.0", line, usual},
		"the first release right": {"v1.2.1", line, usual},
		"fields of a later one": {
			"v1.9.0", strings.Replace(line, "DiskMbps:0", "Extra:yes DiskMbps:0 CompressionRatio:1.50x", 1), usual,
		},
		"with CRLF": {"v1.9.0", strings.Replace(line, "\n", "\r\n", 1), usual},
		"rates 64 times too low": {
			"v1.2.0",
			logLine("ours", 1, 0, 2, 1),
			report.Copy{Pass: 1, BytesPerSecond: 16e6, DirtyBytesPerSecond: 8e6},
		},
		"a disk is being copied": {
			"v1.9.0",
			strings.Replace(logLine("ours", 0, 0, 0, 0), "DiskMbps:0", "DiskMbps:8", 1),
			report.Copy{Pass: 1, BytesPerSecond: 1e6},
		},
		"a first pass": {
			"v1.9.0",
			logLine("ours", 1, 97, 42, 0),
			report.Copy{Pass: 1, RemainingBytes: 97 << 20, BytesPerSecond: 5.25e6},
		},
		"nothing is being sent": {
			"v1.9.0", logLine("ours", 1, 1, 0, 0), report.Copy{Pass: 1, RemainingBytes: 1 << 20},
		},
		"the guest keeps up": {
			"v1.9.0",
			logLine("ours", 2, 1, 80, 72),
			report.Copy{Pass: 2, RemainingBytes: 1 << 20, BytesPerSecond: 10e6, DirtyBytesPerSecond: 9e6},
		},
	} {
		if diff := cmp.Diff([]report.Copy{test.want}, samples(test.version, test.line)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func badLines() map[string]string {
	line := logLine("ours", 7, 125, 1000, 200)
	return map[string]string{
		"an older migration's":      logLine("older", 7, 125, 1000, 200),
		"one whose UID begins so":   logLine("ours-not", 7, 125, 1000, 200),
		"cut short":                 line[:len(line)/2] + "\n",
		"no JSON":                   "Migration info for ours: Iteration:7\n",
		"a figure missing":          strings.Replace(line, " DirtyRate:200Mbps", "", 1),
		"another unit":              strings.Replace(line, "125MiB", "125GiB", 1),
		"a negative figure":         logLine("ours", 7, -125, 1000, 200),
		"a figure that overflows":   strings.Replace(line, "1000Mbps", "18446744073709551615Mbps", 1),
		"huge":                      strings.Replace(line, "info", strings.Repeat("x", 5<<20), 1),
		"the end of a huge one":     strings.Repeat("x", longestLine) + line,
		"the beginning of one":      strings.TrimSpace(line) + strings.Repeat(" ", longestLine) + "x\n",
		"bytes that are no text":    "\x00\xff\xfe\x1b[2J\n",
		"a message that is no text": `{"msg":7}` + "\n",
	}
}

func TestABadLineIsPassedOver(t *testing.T) {
	for name, bad := range badLines() {
		got := samples("v1.9.0", logLine("ours", 1, 9, 8, 0)+bad+logLine("ours", 2, 9, 8, 0))
		hasBothGoodLines := len(got) == 2 && got[0].Pass == 1 && got[1].Pass == 2
		if !hasBothGoodLines {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// FuzzLauncherLog checks that nothing yields a figure that makes no sense, or hides the line after it.
func FuzzLauncherLog(f *testing.F) {
	f.Add(logLine("ours", 3, 125, 1000, 200))
	f.Add(logLine("ours", 1, 1<<30-1, 1, 0))
	for _, line := range badLines() {
		if len(line) < 3*longestLine {
			f.Add(line)
		}
	}
	f.Fuzz(func(t *testing.T, log string) {
		got := samples("v1.2.0", log+"\n"+logLine("ours", 99, 1, 1, 0))
		if len(got) == 0 || got[len(got)-1].Pass != 99 {
			t.Fatalf("the last line is lost: %+v", got)
		}
		for _, c := range got {
			smallest := min(c.RemainingBytes, c.BytesPerSecond, c.DirtyBytesPerSecond, int64(c.Left))
			plausible := c.Pass >= 1 && smallest >= 0
			if !plausible || describeCopy(c) == "" {
				t.Errorf("got %+v", c)
			}
		}
	})
}

func TestOneSampleDoesNotChangeTheVerdict(t *testing.T) {
	var p progress
	var got strings.Builder
	for _, dirtyRate := range []int64{1, 9, 1, 9, 9, 1, 9, 1, 1} {
		p.record(logEntry{Copy: report.Copy{Pass: 2, BytesPerSecond: 5, DirtyBytesPerSecond: dirtyRate}})
		if p.latest.Diverging {
			got.WriteString("D")
		} else {
			got.WriteString("-")
		}
	}
	if want := "----DDDD-"; got.String() != want {
		t.Errorf("got %s, want %s", &got, want)
	}
}

func TestWhatAWholeLogSays(t *testing.T) {
	at := func(elapsed string, remaining int) string {
		return strings.Replace(logLine("ours", 1, remaining, 0, 0), "4000ms", elapsed, 1)
	}
	const stuck = `{"msg":"Aborting migration: stuck for 150 seconds"}` + "\n"
	lastLine := strings.Replace(at("9000ms", 0), "ExpectedDowntime:300ms", "Downtime:7338ms DowntimeNet:7300ms", 1)
	for name, test := range map[string]struct {
		log             string
		blamed, stalled bool
		downtime        time.Duration
	}{
		"pages that cost nothing":    {log: at("4000ms", 900) + at("8000ms", 500) + at("16000ms", 100)},
		"two lines at a pass's end":  {log: at("4000ms", 9) + at("4010ms", 9)},
		"a short standstill":         {log: at("4000ms", 9) + at("8000ms", 9), blamed: true},
		"a long one":                 {log: at("4000ms", 9) + at("16000ms", 9), blamed: true, stalled: true},
		"one that has passed":        {log: at("4000ms", 9) + at("16000ms", 9) + stuck + at("20000ms", 5)},
		"the launcher's own word":    {log: at("4000ms", 9) + stuck, blamed: true},
		"its word on an earlier one": {log: stuck + at("4000ms", 9)},
		"a log that was opened again": {
			log:     at("4000ms", 9) + at("16000ms", 9) + at("4000ms", 9),
			blamed:  true,
			stalled: true,
		},
		"the line that follows a copy": {
			log:      lastLine,
			downtime: 7338 * time.Millisecond,
		},
	} {
		var p progress
		newLauncherLog("ours", cluster.Release{}).scan(strings.NewReader(test.log), p.record)
		if p.stalled() != test.blamed || p.latest.Stalled != test.stalled || p.downtime() != test.downtime {
			t.Errorf("%s: blamed %v, stalled %v, downtime %s", name, p.stalled(), p.latest.Stalled, p.downtime())
		}
	}
}
