package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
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
		if entry.IsDir() || isIgnored(name) {
			return nil
		}
		return l.readFolderEntry(ctx, folder, name, entry)
	})
}

// readFolderEntry reads a regular file, or a link to one. It notes as skipped a link that may have led to objects.
func (l *loader) readFolderEntry(ctx context.Context, folder, name string, entry fs.DirEntry) error {
	target, err := os.Stat(name)
	if err != nil {
		isBrokenLink := entry.Type()&fs.ModeSymlink != 0
		if !isBrokenLink {
			return err
		}
		if hasObjectExtension(name) {
			l.skipped = append(l.skipped, name)
		}
		return nil
	}
	if target.IsDir() && !isInside(folder, name) {
		l.skipped = append(l.skipped, name)
		return nil
	}
	if !target.Mode().IsRegular() || target.Size() == 0 {
		return nil
	}
	return withFile(name, func(file io.Reader) error { return l.readFound(ctx, name, file, target.Size()) })
}

// isInside reports whether a link leads to a place that the walk reaches anyway.
func isInside(folder, link string) bool {
	resolve := func(name string) string {
		absolute, _ := filepath.Abs(name)
		resolved, _ := filepath.EvalSymlinks(absolute) // Both exist.
		return resolved
	}
	relative, err := filepath.Rel(resolve(folder), resolve(link))
	return err == nil && filepath.IsLocal(relative)
}

// objectStart finds the dumps that were saved as cluster.txt, or with no extension.
var objectStart = regexp.MustCompile(`^[-\[{"\s]*(apiVersion[:"]|kind[:"](?s:.*)apiVersion)`)

// readFound reads a file in a folder or an archive, which may be anything. A broken one is an error
// if it may hold a kind that a plan reads, and is otherwise noted as skipped.
func (l *loader) readFound(ctx context.Context, name string, r io.Reader, size int64) error {
	in, err := decompress(r)
	if err != nil && hasObjectExtension(name) {
		return fmt.Errorf("%s: %w", name, err)
	}
	in = decodeText(in)
	if !hasObjectExtension(name) && !objectStart.Match(withoutNULs(head(in))) {
		return nil
	}

	readBefore := l.objectsRead
	seenBefore := l.objectsSeen
	l.incomplete = incompleteDocuments{mayDefer: true}
	seen, err := l.readDocuments(ctx, in, size)
	deferredErr := l.incomplete.deferredErr
	l.incomplete = incompleteDocuments{}

	if err != nil {
		mustStop := errors.Is(err, errInputTooLarge) || ctx.Err() != nil || hasReadError(in)
		if mustStop {
			return explain(name, seen, err)
		}
		if l.objectsRead > readBefore || l.decoder.mayHoldObjects(withoutNULs(seen)) {
			return explain(name, seen, err)
		}
		l.skipped = append(l.skipped, name)
		return nil
	}
	if deferredErr != nil {
		if l.objectsSeen > seenBefore {
			return explain(name, seen, deferredErr) // Among objects, an incomplete document is a broken object.
		}
		l.skipped = append(l.skipped, name)
	}
	return nil
}

// hasReadError reports whether a stream itself fails, as a damaged archive does, whatever its text says.
func hasReadError(in *bufio.Reader) bool {
	_, err := in.Peek(1)
	return err != nil && !errors.Is(err, io.EOF)
}

// withoutNULs lets the words of a file that is not valid text be searched. If they are those of an
// object, the file has to be refused: to skip it would leave that object out of the plan.
func withoutNULs(data []byte) []byte { return bytes.ReplaceAll(data, []byte{0}, nil) }

// isIgnored reports whether a file is a log, or one of the "._" files that macOS adds to archives.
// An audit log is made of objects and is often cut short, so it would be refused if it were read.
func isIgnored(name string) bool {
	base := path.Base(filepath.ToSlash(name))
	isLog := strings.HasSuffix(base, ".log") || strings.Contains(base, ".log.")
	if isLog && !hasObjectExtension(base) {
		return true
	}
	return strings.HasPrefix(base, "._")
}

func hasObjectExtension(name string) bool {
	extension := path.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}
