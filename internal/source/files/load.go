// Package files builds a cluster.Snapshot from saved objects: whatever
// `kubectl get -o yaml|json`, a must-gather or a support bundle leaves behind.
//
// Input is read as a stream, an object at a time, and each object is trimmed as
// soon as it is decoded, so memory follows the size of the cluster rather than
// that of the files.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Load reads files, folders and archives into one Snapshot, which does not
// depend on their order. What the input lacks is named in the Snapshot's
// Warnings, or is an error if a plan would be wrong without it.
func Load(ctx context.Context, paths []string, stdin io.Reader) (*cluster.Snapshot, error) {
	return load(ctx, paths, stdin, defaultLimits())
}

// loader holds the state of one Load.
type loader struct {
	limits  limits
	decoder *objectDecoder
	store   *store
	// savedAt becomes the Snapshot's Now.
	savedAt newestTime
	// incomplete is about the file that is being read.
	incomplete incompleteDocuments

	bytesRead   int64    // of YAML and JSON, after decompression
	valuesRead  int      // documents and list items
	objectsSeen int      // of any kind, known or not
	objectsRead int      // of the kinds that a plan reads
	skipped     []string // files that might have held objects
}

func load(ctx context.Context, paths []string, stdin io.Reader, lim limits) (*cluster.Snapshot, error) {
	l := &loader{limits: lim, decoder: newObjectDecoder(), store: newStore()}
	var distinct []string
	for _, path := range paths {
		if !slices.Contains(distinct, path) {
			distinct = append(distinct, path)
		}
	}
	if err := l.checkSizes(ctx, distinct); err != nil {
		return nil, err
	}
	for _, path := range distinct {
		if err := l.readPath(ctx, path, stdin); err != nil {
			return nil, err
		}
	}
	return l.snapshot()
}

// snapshot returns what has been read, with warnings about what it lacks.
func (l *loader) snapshot() (*cluster.Snapshot, error) {
	present := l.store.present
	snapshot := cluster.New(l.savedAt.newest.UTC(), l.store.objects()...)
	snapshot.Inventory = l.store.inventory
	for _, typ := range cluster.Types() {
		if !present[typ.Kind] {
			snapshot.Unsaved = append(snapshot.Unsaved, typ.Kind)
		}
	}
	if err := checkEssentials(snapshot, present); err != nil {
		return nil, err
	}
	const (
		noKubeVirtKinds = "these nodes run KubeVirt, and none of its kinds was saved, so any VMs on them are not seen"
		nodesNotSaved   = "pods run on nodes that were not saved, so these cannot be judged as targets"
		copiesConflict  = "saved more than once with different contents and no newer resourceVersion, " +
			"so one copy was picked"
		filesSkipped = "skipped what could not be read as saved objects"
	)
	warnings := []string{
		missingKindsWarning(snapshot, present),
		oneNamespaceWarning(l.store.namespaces),
		warningAbout(noKubeVirtKinds, nodesWithUnsavedKubeVirt(snapshot, present)),
		warningAbout(nodesNotSaved, missingNodes(snapshot)),
		warningAbout(copiesConflict, l.store.conflicts()),
		warningAbout(filesSkipped, l.skipped),
	}
	snapshot.Warnings = cluster.Filter(warnings, func(warning string) bool { return warning != "" })
	return snapshot, nil
}

// readPath reads something that the user named, which must hold objects.
func (l *loader) readPath(ctx context.Context, path string, stdin io.Reader) error {
	seenBefore := l.objectsSeen
	name := path
	var err error
	switch {
	case path == Stdin:
		name = "standard input"
		err = l.readNamed(ctx, name, stdin)
	case isFolder(path):
		err = l.readFolder(ctx, path)
	default:
		err = withFile(path, func(file io.Reader) error { return l.readNamed(ctx, name, file) })
	}
	if err == nil && l.objectsSeen == seenBefore {
		return fmt.Errorf("%s: %w", name, errNoObjects)
	}
	return err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

var errNoObjects = errors.New("found no Kubernetes objects; expected the output of `kubectl get -o yaml|json`, " +
	"a must-gather or a support bundle")

// withFile opens a file for the time that read takes.
func withFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	readErr := read(file)
	closeErr := file.Close()
	return errors.Join(readErr, closeErr)
}

// warningAbout adds to a message the names of its subjects, sorted and each once. It is empty if there are none.
func warningAbout(message string, subjects []string) string {
	if len(subjects) == 0 {
		return ""
	}
	return message + ": " + text.ShortList(sets.List(sets.New(subjects...)))
}
