package files

import (
	"archive/zip"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// checkSizes refuses at once the files and folders whose sizes show that they are past the limit together.
// What it cannot look at is left for the reading to report.
func (l *loader) checkSizes(ctx context.Context, paths []string) error {
	var total int64
	for _, path := range paths {
		if path == Stdin {
			continue
		}
		total += objectFileBytes(ctx, path)
		if total > l.limits.totalBytes {
			return fmt.Errorf("%s: %w", path, l.limits.errTotalBytes())
		}
	}
	return nil
}

// objectFileBytes adds up the sizes of the YAML and JSON files at a path, or under it.
func objectFileBytes(ctx context.Context, path string) int64 {
	var total int64
	count := func(name string) {
		info, err := os.Stat(name)
		if err != nil {
			return
		}
		if info.Mode().IsRegular() && isObjectFile(name) {
			total += info.Size()
		}
	}
	count(path)
	// The separator makes the walk enter a folder that is itself a link, and pass over a file.
	_ = filepath.WalkDir(path+string(filepath.Separator), func(name string, _ fs.DirEntry, _ error) error {
		count(name)
		return ctx.Err()
	})
	return total
}

// checkZipSizes refuses a zip whose members' declared sizes are past a limit. The library holds each to its size.
func (l *loader) checkZipSizes(archive *zip.Reader) error {
	var allBytes, objectBytes uint64
	for _, member := range archive.File {
		size := min(member.UncompressedSize64, uint64(l.limits.archiveBytes)+1)
		allBytes += size
		if isObjectFile(member.Name) {
			objectBytes += size
		}
	}
	switch {
	case allBytes > uint64(l.limits.archiveBytes):
		return l.limits.errArchiveBytes()
	case objectBytes > uint64(l.limits.totalBytes):
		return l.limits.errTotalBytes()
	}
	return nil
}

func isObjectFile(name string) bool { return hasObjectExtension(name) && !isIgnored(name) }
