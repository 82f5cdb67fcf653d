package files

import (
	"errors"
	"fmt"
	"io"
	"runtime/metrics"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

const (
	// maxDepth is the nesting at which the JSON and YAML parsers give up. Aliases are held to it, too.
	maxDepth = 10_000
	// maxListDepth bounds Lists within Lists, since each level reads its items again.
	maxListDepth = 8
	// maxKeys bounds a YAML mapping, since the library compares every key with every other.
	maxKeys = 10_000
	// maxAliasGrowth is how many times larger than its text YAML may grow by aliases.
	maxAliasGrowth = 32
)

// errInputTooLarge marks a limit on the input as a whole, for which no one file is to blame.
var errInputTooLarge = errors.New("the saved objects are too large")

// limits bound the work that input can cause. docs/saved-objects.md states them.
type limits struct {
	totalBytes   int64 // all YAML and JSON, after decompression
	archiveBytes int64 // one archive after decompression, logs included
	objectBytes  int64 // one object; etcd itself stores at most 1.5 MiB
	heapBytes    int64 // in use by the process
	values       int   // documents and list items
	batchBytes   int   // of a YAML list, parsed at once
}

func defaultLimits() limits {
	return limits{
		totalBytes:   2 << 30,
		archiveBytes: 16 << 30,
		objectBytes:  16 << 20,
		heapBytes:    4 << 30,
		values:       2_000_000,
		batchBytes:   128 << 10,
	}
}

func (l limits) errTotalBytes() error {
	return fmt.Errorf("%w: the limit is %s of YAML and JSON, after decompression",
		errInputTooLarge, text.Size(l.totalBytes))
}

func (l limits) errArchiveBytes() error {
	return fmt.Errorf("%w: the limit for an archive is %s, after decompression; unpack it and name the folder",
		errInputTooLarge, text.Size(l.archiveBytes))
}

func (l limits) errObjectBytes() error {
	return fmt.Errorf("object is too large: the limit is %s", text.Size(l.objectBytes))
}

// countValue counts one document or list item, and fails if there are too many or they take too much memory.
func (l *loader) countValue() error {
	l.valuesRead++
	if l.valuesRead > l.limits.values {
		return fmt.Errorf("%w: the limit is %d documents and list items", errInputTooLarge, l.limits.values)
	}
	return l.limits.checkHeap()
}

// checkHeap stops input that is small as text and huge as Go values: "{}," is
// three bytes, and the container that it stands for is four hundred.
func (l limits) checkHeap() error {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if int64(live[0].Value.Uint64()) > l.heapBytes {
		return fmt.Errorf("%w: the limit is %s of memory", errInputTooLarge, text.Size(l.heapBytes))
	}
	return nil
}

// limitedReader adds what it reads to a total, which readers may share. It fails once that passes
// the limit, or the caller gives up.
type limitedReader struct {
	r        io.Reader
	total    *int64
	limit    int64
	tooLarge error
	canceled func() error
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if err := l.canceled(); err != nil {
		return 0, err
	}
	n, err := l.r.Read(p)
	*l.total += int64(n)
	if *l.total > l.limit {
		return 0, l.tooLarge
	}
	return n, err
}
