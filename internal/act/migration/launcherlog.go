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
		// Those releases divide by 8 where they should multiply.
		return launcherLog{migration: migration, rateUnit: 64 * megabit}
	}
	return launcherLog{migration: migration, rateUnit: megabit}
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
		if !whole {
			continue
		}
		message := messageOf(line)
		if entry, ok := l.parse(message); ok {
			begun = true
			found(entry)
		} else if begun && strings.Contains(message, "stuck for") {
			found(logEntry{stuck: true})
		}
	}
}

// messageOf returns the message of a line of a launcher's JSON log, or "" if the line cannot be read.
func messageOf(line []byte) string {
	var parsed struct {
		Message string `json:"msg"`
	}
	if err := json.Unmarshal(line, &parsed); err != nil {
		return ""
	}
	return parsed.Message
}

// figureIn returns the number in a field such as " DataRemaining:125MiB". It reports false
// if there is no such key, or if the value is not a number with exactly that unit.
func figureIn(fields, key, unit string) (int64, bool) {
	_, rest, _ := strings.Cut(fields, " "+key+":")
	word, _, _ := strings.Cut(rest, " ")
	digits, hasUnit := strings.CutSuffix(word, unit)
	n, err := strconv.ParseUint(digits, 10, 30) // No real figure is larger, and no product of one overflows.
	return int64(n), hasUnit && err == nil
}

// parse reads a message about the progress of this migration. It reports false for any other,
// or if a figure is missing.
func (l launcherLog) parse(message string) (logEntry, bool) {
	fields, ours := strings.CutPrefix(message, "Migration info for "+string(l.migration)+":")
	if !ours {
		return logEntry{}, false
	}
	complete := true
	figure := func(key, unit string) int64 {
		n, found := figureIn(fields, key, unit)
		complete = complete && found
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
	if downtime, found := figureIn(fields, "Downtime", "ms"); found {
		entry.downtime = time.Duration(downtime) * time.Millisecond
	}
	entry.Left = timeLeft(entry.Copy)
	return entry, complete
}

// timeLeft estimates how long a copy still needs, or returns zero if that is not known. The first pass is no guide:
// it counts the pages that the guest has never touched, which cost almost nothing, and has no dirty rate yet.
func timeLeft(sample report.Copy) time.Duration {
	const never = 30 * 24 * time.Hour
	gain := sample.BytesPerSecond - sample.DirtyBytesPerSecond
	converging := gain > 0 && !guestOutpacesCopy(sample)
	if sample.Pass == 1 || !converging {
		return 0
	}
	seconds := min(float64(sample.RemainingBytes)/float64(gain), never.Seconds())
	return time.Duration(seconds * float64(time.Second))
}

// guestOutpacesCopy reports whether a guest dirties its memory about as fast as it is copied, or faster. The margin is
// for a guest that rewrites the same pages all the time: each counts once a pass, so it never measures as the faster.
func guestOutpacesCopy(sample report.Copy) bool {
	const margin = 0.9
	measured := sample.Pass > 1 && sample.DirtyBytesPerSecond > 0
	return measured && float64(sample.DirtyBytesPerSecond) >= margin*float64(sample.BytesPerSecond)
}
