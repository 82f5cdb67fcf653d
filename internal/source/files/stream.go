package files

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

const (
	// headSize is how much of a stream is looked at to tell what it is.
	headSize = 4 << 10

	gzipMagic = "\x1f\x8b"
	zipMagic  = "PK\x03\x04"
)

// jsonStart tells JSON from YAML, whose flow style starts with the same brackets.
var jsonStart = regexp.MustCompile(`^\s*[\[{][\s\[{]*(["\]}]|$)`)

func startsWith(data []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) })
}

func isTar(start []byte) bool {
	const magicOffset = 257
	return len(start) > magicOffset && startsWith(start[magicOffset:], "ustar\x00", "ustar  \x00")
}

// isUnsupportedArchive knows xz, zstd, bzip2, 7-Zip, and gzip within gzip.
func isUnsupportedArchive(start []byte) bool {
	return startsWith(start, "\xfd7zXZ", "\x28\xb5\x2f\xfd", "BZh9", "7z\xbc\xaf", gzipMagic)
}

// head returns the start of a stream. An error shows again when the stream is read.
func head(in *bufio.Reader) []byte {
	start, _ := in.Peek(headSize)
	return start
}

// decompress unpacks a stream if it is gzip. If its header is broken, the error comes with the rest of the stream.
func decompress(r io.Reader) (*bufio.Reader, error) {
	in := bufio.NewReaderSize(r, headSize)
	if !startsWith(head(in), gzipMagic) {
		return in, nil
	}
	unzipped, err := gzip.NewReader(in)
	if err != nil {
		return in, fmt.Errorf("broken gzip data: %w", err)
	}
	return bufio.NewReaderSize(unzipped, headSize), nil
}

// decodeText returns a stream as UTF-8, which it is taken to be unless a byte order mark says otherwise.
func decodeText(in io.Reader) *bufio.Reader {
	return bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), headSize)
}

// checkIsText fails if the start of a stream has a NUL, which neither YAML nor JSON allows.
func checkIsText(start []byte) error {
	offset := bytes.IndexByte(start, 0)
	if offset < 0 {
		return nil
	}
	return fmt.Errorf("binary data at offset %d; expected YAML or JSON: "+
		"save the file as UTF-8, or as UTF-16 with a byte order mark", offset)
}

// ReadText returns a file, or with "-" stdin, as UTF-8. It fails for one of more bytes than a limit.
func ReadText(path string, stdin io.Reader, limit int64) ([]byte, error) {
	in := stdin
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // It was only read.
		in = file
	}
	tooLarge := fmt.Errorf("%s is too large: the limit is %s", path, text.Size(limit))
	if sizeOf(in) > limit {
		return nil, tooLarge
	}
	decoded := decodeText(&limitedReader{
		r:        in,
		total:    new(int64),
		limit:    limit,
		tooLarge: tooLarge,
		canceled: func() error { return nil },
	})
	if err := checkIsText(head(decoded)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return io.ReadAll(decoded)
}

// readNamed reads a file that the user named, or stdin. It tells the format by the content, whatever the name.
func (l *loader) readNamed(ctx context.Context, name string, r io.Reader) error {
	in, err := decompress(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	start := head(in)
	switch {
	case isTar(start):
		return l.readTar(ctx, name, in)
	case startsWith(start, zipMagic):
		return l.readZip(ctx, name, r)
	case isUnsupportedArchive(start):
		return fmt.Errorf("%s: only gzip, tar and zip are unpacked; unpack this archive first", name)
	}
	seenBefore := l.objectsSeen
	seen, err := l.readDocuments(ctx, decodeText(in), sizeOf(r))
	if err == nil && l.objectsSeen == seenBefore {
		err = errNoObjects
	}
	return explain(name, seen, err)
}

// sizeOf returns the size of a file, and 0 for a pipe.
func sizeOf(r io.Reader) int64 {
	file, ok := r.(fs.File)
	if !ok {
		return 0
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size()
}

// readDocuments reads every document of a YAML or JSON stream, whose size is 0 if it is unknown.
// It also returns an excerpt, to explain an error by.
func (l *loader) readDocuments(ctx context.Context, in *bufio.Reader, size int64) (excerpt, error) {
	start := head(in)
	notText := checkIsText(start)
	var seen excerpt
	limited := io.TeeReader(&limitedReader{
		r:        in,
		total:    &l.bytesRead,
		limit:    l.limits.totalBytes,
		tooLarge: l.limits.errTotalBytes(),
		canceled: ctx.Err,
	}, &seen)
	var err error
	switch {
	case notText != nil:
		err = notText
	case size > l.limits.totalBytes-l.bytesRead:
		err = l.limits.errTotalBytes()
	case jsonStart.Match(start):
		err = l.readJSON(limited, 1, 0)
	default:
		err = l.readYAML(limited, 1)
	}
	if err != nil {
		// The cause may show only further on. If that cannot be read, the first error is the one to report.
		_, _ = io.CopyN(io.Discard, limited, excerptSize)
	}
	return seen, err
}
