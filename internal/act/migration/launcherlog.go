package migration

import (
	"bufio"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// longestLine is many times the length of a line of progress.
	longestLine = 8 << 10

	mebibyte = 1 << 20
	megabit  = 1e6 / 8
)

// launcherLog reads what a source launcher logs of one migration. That is no API,
// so whatever is not understood is passed over.
type launcherLog struct {
	migration types.UID
	// rateUnit is the bytes a second that one "Mbps" stands for.
	rateUnit int64
}

func newLauncherLog(migration types.UID, release cluster.Release) launcherLog {
	if release.Before(1, 2, 1) {
		return launcherLog{migration, 64 * megabit} // It divides by 8 where it should multiply.
	}
	return launcherLog{migration, megabit}
}

// logEntry is one line of progress.
type logEntry struct {
	report.Copy
	elapsed        time.Duration
	processedBytes int64
	// downtime is how long the guest was frozen at the switch-over. Only the line that follows a success has it.
	downtime time.Duration
	// stuck is set, and nothing else, if the launcher has found that the copy makes no progress.
	stuck bool
}

// scan reports each line of progress, until the log ends.
func (l launcherLog) scan(log io.Reader, found func(logEntry)) {
	lines := bufio.NewReaderSize(log, longestLine)
	inLongLine := false
	// A line about being stuck names no migration, so it counts only after a line of this one.
	begun := false
	for {
		line, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		whole := !more && !inLongLine
		inLongLine = more
		var parsed struct {
			Message string `json:"msg"`
		}
		if !whole || json.Unmarshal(line, &parsed) != nil {
			continue
		}
		if entry, ok := l.parse(parsed.Message); ok {
			begun = true
			found(entry)
		} else if begun && strings.Contains(parsed.Message, "stuck for") {
			found(logEntry{stuck: true})
		}
	}
}

func (l launcherLog) parse(message string) (logEntry, bool) {
	pairs, ok := strings.CutPrefix(message, "Migration info for "+string(l.migration)+":")
	lookUp := func(key, unit string) (int64, bool) {
		_, rest, _ := strings.Cut(pairs, " "+key+":")
		word, _, _ := strings.Cut(rest, " ")
		digits, hasUnit := strings.CutSuffix(word, unit)
		n, err := strconv.ParseUint(digits, 10, 30) // No real figure is larger, and no product of one overflows.
		return int64(n), hasUnit && err == nil
	}
	figure := func(key, unit string) int64 {
		n, found := lookUp(key, unit)
		ok = ok && found
		return n
	}
	entry := logEntry{
		Copy: report.Copy{
			Pass:                int(max(figure("Iteration", ""), 1)),
			RemainingBytes:      figure("DataRemaining", "MiB") * mebibyte,
			BytesPerSecond:      (figure("MemoryBandwidth", "Mbps") + figure("DiskMbps", "")) * l.rateUnit,
			DirtyBytesPerSecond: figure("DirtyRate", "Mbps") * l.rateUnit,
		},
		elapsed:        time.Duration(figure("TimeElapsed", "ms")) * time.Millisecond,
		processedBytes: figure("DataProcessed", "MiB") * mebibyte,
	}
	if downtime, found := lookUp("Downtime", "ms"); found {
		entry.downtime = time.Duration(downtime) * time.Millisecond
	}
	entry.Left = timeLeft(entry.Copy)
	return entry, ok
}

// timeLeft is zero in the first pass, which is no guide either way. It counts the pages that the guest
// has never touched, which cost almost nothing, and the rate at which the guest writes has yet to be measured.
func timeLeft(sample report.Copy) time.Duration {
	const never = 30 * 24 * time.Hour
	gain := sample.BytesPerSecond - sample.DirtyBytesPerSecond
	if sample.Pass == 1 || gain <= 0 || outpaced(sample) {
		return 0
	}
	seconds := min(float64(sample.RemainingBytes)/float64(gain), never.Seconds())
	return time.Duration(seconds * float64(time.Second))
}

// outpaced allows a margin. A guest that rewrites the same pages all the time is measured to
// dirty them about as fast as they are copied, and no faster, since each counts once a pass.
func outpaced(sample report.Copy) bool {
	const margin = 0.9
	return sample.Pass > 1 && sample.DirtyBytesPerSecond > 0 &&
		float64(sample.DirtyBytesPerSecond) >= margin*float64(sample.BytesPerSecond)
}
