package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
		if err := cmp.Or(err, ctx.Err()); err != nil || entry.IsDir() || isClutter(name) {
			return err
		}
		switch info, err := os.Stat(name); {
		case err != nil && entry.Type()&fs.ModeSymlink == 0:
			return err
		case err != nil && hasObjectExtension(name), err == nil && info.IsDir() && !isInside(folder, name):
			l.skipped = append(l.skipped, name)
		case err == nil && info.Mode().IsRegular() && info.Size() > 0:
			return withFile(name, func(file io.Reader) error { return l.readFound(ctx, name, file, info.Size()) })
		}
		return nil
	})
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

// readFound reads a file that the user did not name, and which may be anything.
// A broken one is passed over unless it may hold a kind that a plan reads.
func (l *loader) readFound(ctx context.Context, name string, r io.Reader, size int64) error {
	in, err := decompress(r)
	if err != nil && hasObjectExtension(name) {
		return explain(name, nil, err)
	}
	in = decodeText(in)
	if !hasObjectExtension(name) && !objectStart.Match(withoutNULs(head(in))) {
		return nil
	}
	before := l.objectsRead
	seenBefore := l.objectsSeen
	l.strays = strays{tolerated: true}
	seen, err := l.readText(ctx, in, size)
	stray := l.strays.first
	l.strays = strays{}
	if err == nil && stray != nil {
		if l.objectsSeen > seenBefore {
			return explain(name, seen, stray) // Among objects, it is one that is broken.
		}
		l.skipped = append(l.skipped, name)
		return nil
	}
	_, unreadable := in.Peek(1)
	if err == nil || l.objectsRead > before || errors.Is(err, errOverall) || ctx.Err() != nil ||
		l.mayHoldObjects(withoutNULs(seen)) || unreadable != nil && !errors.Is(unreadable, io.EOF) {
		return explain(name, seen, err)
	}
	l.skipped = append(l.skipped, name)
	return nil
}

// withoutNULs lets the words of a file that is not valid text be searched. If they are those of an
// object, the file has to be refused: to skip it would leave that object out of the plan.
func withoutNULs(data []byte) []byte { return bytes.ReplaceAll(data, []byte{0}, nil) }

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
