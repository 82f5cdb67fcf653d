package files

import (
	"archive/tar"
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// readTar reads an archive as if it were a folder.
func (l *loader) readTar(ctx context.Context, name string, r io.Reader) error {
	const endMarkerBytes = 1024
	// The two differ for sparse files.
	var bytesRead, bytesDeclared int64
	limited := &limitedReader{
		r:        r,
		total:    &bytesRead,
		limit:    l.limits.archiveBytes,
		tooLarge: l.limits.errArchiveBytes(),
		canceled: ctx.Err,
	}
	broken := func(err error) error {
		return fmt.Errorf("%s: offset %d: the archive is broken or cut short: %w", name, bytesRead, err)
	}
	archive := tar.NewReader(limited)
	for {
		before := bytesRead
		header, err := archive.Next()
		// The library also gives io.EOF for an archive that was cut between two members, and so has no end marker.
		if errors.Is(err, io.EOF) && bytesRead-before >= endMarkerBytes {
			break
		}
		if err != nil {
			return broken(err)
		}
		bytesDeclared += min(header.Size, l.limits.archiveBytes+1)
		if bytesDeclared > l.limits.archiveBytes {
			return fmt.Errorf("%s: %w", name, l.limits.errArchiveBytes())
		}
		if err := l.readTarMember(ctx, name+":"+header.Name, header, archive); err != nil {
			return err
		}
	}
	// A wrong gzip checksum shows only at the end of the stream.
	if _, err := io.Copy(io.Discard, limited); err != nil {
		return broken(err)
	}
	return nil
}

// readTarMember reads a member to its end, so that an archive that is cut short names the member.
func (l *loader) readTarMember(ctx context.Context, name string, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeReg && !isIgnored(header.Name) {
		if err := l.readFound(ctx, name, content, header.Size); err != nil {
			return err
		}
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// readZip reads a zip as if it were a folder.
func (l *loader) readZip(ctx context.Context, name string, r io.Reader) error {
	archive, err := l.openZip(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := l.checkZipSizes(archive); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, member := range archive.File {
		if !member.Mode().IsRegular() || isIgnored(member.Name) {
			continue
		}
		if err := l.readZipMember(ctx, name+":"+member.Name, member); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// openZip reads the list of a zip's files. That is at its end, so r has to be a file.
func (l *loader) openZip(r io.Reader) (*zip.Reader, error) {
	file, seekable := r.(io.ReaderAt)
	size := sizeOf(r)
	if !seekable || size == 0 {
		return nil, errors.New("a zip cannot be read from a pipe; name its file")
	}
	// The library holds the whole list in memory.
	limited := &limitedReaderAt{ReaderAt: file, left: l.limits.objectBytes}
	archive, err := zip.NewReader(limited, size)
	if limited.left < 0 {
		return nil, fmt.Errorf("the limit for the list of a zip's files is %s; unpack it and name the folder",
			text.Size(l.limits.objectBytes))
	}
	limited.left = math.MaxInt64 // The members have limits of their own.
	return archive, err
}

func (l *loader) readZipMember(ctx context.Context, name string, member *zip.File) error {
	content, err := member.Open()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	readErr := l.readFound(ctx, name, content, int64(member.UncompressedSize64))
	closeErr := content.Close()
	if readErr != nil {
		return readErr
	}
	return closeErr
}

// limitedReaderAt fails once it has been asked for more bytes than it had left.
type limitedReaderAt struct {
	io.ReaderAt
	left int64
}

func (r *limitedReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	r.left -= int64(len(p))
	if r.left < 0 {
		return 0, errInputTooLarge
	}
	return r.ReaderAt.ReadAt(p, offset)
}
