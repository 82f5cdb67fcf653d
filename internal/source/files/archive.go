package files

import (
	"archive/tar"
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// readTar reads an archive as if it were a folder.
func (l *loader) readTar(ctx context.Context, name string, r io.Reader) error {
	// The library lets pass an archive that is cut between two members, short of its end marker.
	const endMarker = 1024
	var size, declared int64 // these differ for sparse files
	metered := &meter{
		r:        r,
		total:    &size,
		limit:    l.limits.archiveBytes,
		tooLarge: l.limits.errArchiveBytes(),
		canceled: ctx.Err,
	}
	for archive := tar.NewReader(metered); ; {
		before := size
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && size-before >= endMarker {
			_, err = io.Copy(io.Discard, metered)
			if err == nil { // A wrong gzip checksum shows only now.
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("%s: offset %d: the archive is broken or cut short: %w", name, size, err)
		}
		declared += min(header.Size, l.limits.archiveBytes+1)
		if declared > l.limits.archiveBytes {
			return fmt.Errorf("%s: %w", name, l.limits.errArchiveBytes())
		}
		if header.Typeflag == tar.TypeReg && !isClutter(header.Name) {
			if err := l.readFound(ctx, name+":"+header.Name, archive, header.Size); err != nil {
				return err
			}
		}
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return fmt.Errorf("%s:%s: %w", name, header.Name, err)
		}
	}
}

// readZip is readTar for a zip, whose directory is at its end.
func (l *loader) readZip(ctx context.Context, name string, r io.Reader) error {
	file, seekable := r.(io.ReaderAt)
	if !seekable || sizeOf(r) == 0 {
		return fmt.Errorf("%s: a zip cannot be read from a pipe; name its file", name)
	}
	// The library holds the whole directory in memory.
	directory := &boundedReaderAt{ReaderAt: file, left: l.limits.objectBytes}
	archive, err := zip.NewReader(directory, sizeOf(r))
	if directory.left < 0 {
		err = fmt.Errorf("the limit for the list of a zip's files is %s; unpack it and name the folder",
			text.Size(l.limits.objectBytes))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	directory.left = math.MaxInt64
	if err := l.checkZipSizes(archive); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, member := range archive.File {
		if !member.Mode().IsRegular() || isClutter(member.Name) {
			continue
		}
		content, err := member.Open()
		if err != nil {
			return fmt.Errorf("%s:%s: %w", name, member.Name, err)
		}
		if err := cmp.Or(l.readFound(ctx, name+":"+member.Name, content, int64(member.UncompressedSize64)),
			content.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

type boundedReaderAt struct {
	io.ReaderAt
	left int64
}

func (b *boundedReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	b.left -= int64(len(p))
	if b.left < 0 {
		return 0, errOverall
	}
	return b.ReaderAt.ReadAt(p, offset)
}
