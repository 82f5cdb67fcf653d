package dump

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// readFolder reads the object files under a folder. It never opens a FIFO or a
// device, and never follows a link to a folder, so it always ends.
func (l *loader) readFolder(ctx context.Context, folder string) error {
	// The separator makes the walk enter a folder that is itself a link.
	return filepath.WalkDir(folder+string(filepath.Separator), func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if entry.IsDir() || isClutter(name) {
			return nil
		}
		switch info, err := os.Stat(name); {
		case err != nil && entry.Type()&fs.ModeSymlink == 0:
			return err
		case err != nil && hasObjectExtension(name), err == nil && info.IsDir() && !isInside(folder, name):
			l.skipped = append(l.skipped, name)
		case err == nil && info.Mode().IsRegular() && info.Size() > 0:
			return withFile(name, func(file io.Reader) error { return l.readFound(ctx, name, file) })
		}
		return nil
	})
}

// isInside reports whether a link leads to a place that the walk reaches anyway.
func isInside(folder, link string) bool {
	root, rootErr := realPath(folder)
	target, targetErr := realPath(link)
	relative, err := filepath.Rel(root, target)
	return errors.Join(rootErr, targetErr, err) == nil && filepath.IsLocal(relative)
}

func realPath(name string) (string, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// readTar reads an archive as if it were a folder.
func (l *loader) readTar(ctx context.Context, name string, r io.Reader) error {
	var size, declared int64 // these differ for sparse files
	metered := &meter{r: r, total: &size, limit: l.limits.archiveBytes, tooLarge: l.limits.errArchiveBytes(), canceled: ctx.Err}
	archive := tar.NewReader(metered)
	for {
		before := size
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			err = checkTarEnd(metered, size-before)
			if err == nil {
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("%s: offset %d: %w", name, size, err)
		}
		if header.Size > l.limits.archiveBytes-declared {
			return fmt.Errorf("%s: %w", name, l.limits.errArchiveBytes())
		}
		declared += header.Size
		member := name + ":" + header.Name
		if header.Typeflag == tar.TypeReg && !isClutter(header.Name) {
			if err := l.readFound(ctx, member, archive); err != nil {
				return err
			}
		}
		// Reading to the member's end leaves only padding and the end marker for Next.
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return fmt.Errorf("%s: %w", member, err)
		}
	}
}

// checkTarEnd catches what the tar reader lets pass: an archive cut between two
// members, and a wrong gzip checksum, which shows only at the very end.
func checkTarEnd(rest io.Reader, lastRead int64) error {
	const endMarker = 1024
	if lastRead < endMarker {
		return io.ErrUnexpectedEOF
	}
	_, err := io.Copy(io.Discard, rest)
	return err
}

// readFound reads a file that the user did not name, and which may be anything.
// A broken file is passed over only if nothing in it points to an object.
func (l *loader) readFound(ctx context.Context, name string, r io.Reader) error {
	in, err := openInput(r)
	if err != nil {
		if hasObjectExtension(name) {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	if !hasObjectExtension(name) && !startsLikeObject(in.textHead()) {
		return nil
	}
	before := l.objectsSeen
	if err = l.readObjects(ctx, in); err == nil {
		return nil
	}
	if l.objectsSeen > before || mentionsObject(in.textHead()) || errors.Is(err, errOverall) || ctx.Err() != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	l.skipped = append(l.skipped, name)
	return nil
}

// isClutter knows logs, of which the audit log is made of objects and is often
// cut short, and the companion files that macOS puts in archives.
func isClutter(name string) bool {
	base := path.Base(filepath.ToSlash(name))
	isLog := strings.HasSuffix(base, ".log") || strings.Contains(base, ".log.")
	return strings.HasPrefix(base, "._") || isLog && !hasObjectExtension(base)
}

func hasObjectExtension(name string) bool {
	extension := path.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}

// startsLikeObject finds the dumps that were saved as cluster.txt, or with no extension.
func startsLikeObject(head []byte) bool {
	head = bytes.TrimLeft(head, "-[{\" \t\r\n")
	return slices.ContainsFunc([]string{`apiVersion:`, `apiVersion"`, `kind:`, `kind"`}, func(key string) bool {
		return bytes.HasPrefix(head, []byte(key))
	}) && bytes.Contains(head, []byte("apiVersion"))
}

func mentionsObject(head []byte) bool {
	return bytes.Contains(head, []byte("apiVersion")) || bytes.Contains(head, []byte("metadata")) && bytes.Contains(head, []byte("resourceVersion"))
}
