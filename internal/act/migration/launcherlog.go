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

// scan reports each line of progress, until the log ends.
func (l launcherLog) scan(log io.Reader, found func(report.Copy)) {
	lines := bufio.NewReaderSize(log, longestLine)
	for inLongLine := false; ; {
		line, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		if sample, ok := l.parse(line); ok && !more && !inLongLine {
			found(sample)
		}
		inLongLine = more
	}
}

func (l launcherLog) parse(line []byte) (report.Copy, bool) {
	var entry struct {
		Message string `json:"msg"`
	}
	if json.Unmarshal(line, &entry) != nil {
		return report.Copy{}, false
	}
	pairs, ok := strings.CutPrefix(entry.Message, "Migration info for "+string(l.migration)+":")
	figure := func(key, unit string) int64 {
		_, rest, _ := strings.Cut(pairs, " "+key+":")
		word, _, _ := strings.Cut(rest, " ")
		digits, hasUnit := strings.CutSuffix(word, unit)
		n, err := strconv.ParseUint(digits, 10, 30) // No real figure is larger, and no product of one overflows.
		ok = ok && hasUnit && err == nil
		return int64(n)
	}
	sample := report.Copy{
		Pass:                int(max(figure("Iteration", ""), 1)),
		RemainingBytes:      figure("DataRemaining", "MiB") * mebibyte,
		BytesPerSecond:      (figure("MemoryBandwidth", "Mbps") + figure("DiskMbps", "")) * l.rateUnit,
		DirtyBytesPerSecond: figure("DirtyRate", "Mbps") * l.rateUnit,
	}
	if gain := sample.BytesPerSecond - sample.DirtyBytesPerSecond; gain > 0 && !outpaced(sample) {
		const never = 30 * 24 * time.Hour
		sample.Left = time.Duration(min(float64(sample.RemainingBytes)/float64(gain), never.Seconds()) * float64(time.Second))
	}
	return sample, ok
}

// outpaced allows a margin. A guest that rewrites the same pages all the time is measured to
// dirty them about as fast as they are copied, and no faster, since each counts once a pass.
func outpaced(sample report.Copy) bool {
	const margin = 0.9
	return sample.Pass > 1 && sample.DirtyBytesPerSecond > 0 && float64(sample.DirtyBytesPerSecond) >= margin*float64(sample.BytesPerSecond)
}
