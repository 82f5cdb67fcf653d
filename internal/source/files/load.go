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

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Load reads files, folders and archives into one Snapshot, which does not
// depend on their order. What the input lacks is named in the Snapshot's
// Warnings, or is an error if no honest plan could be made without it.
func Load(ctx context.Context, paths []string, stdin io.Reader) (*cluster.Snapshot, error) {
	return load(ctx, paths, stdin, defaultLimits())
}

// loader holds the state of one Load.
type loader struct {
	limits  limits
	decoder *objectDecoder
	store   *store
	clock   clock
	strays  strays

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

	objects, conflicts := l.store.contents()
	snapshot := cluster.New(l.clock.now.UTC(), objects...)
	snapshot.Inventory = l.store.inventory
	for _, typ := range cluster.Types() {
		if !l.store.present[typ.Kind] {
			snapshot.Unsaved = append(snapshot.Unsaved, typ.Kind)
		}
	}
	if err := checkEssentials(snapshot, l.store.present); err != nil {
		return nil, err
	}
	for _, warning := range []string{
		missingKinds(snapshot, l.store.present),
		oneNamespace(l.store.namespaces),
		warnOf("these nodes run KubeVirt, and none of its kinds was saved, so any VMs on them are not seen",
			unseenHosts(snapshot, l.store.present)),
		warnOf("pods run on nodes that were not saved, so these cannot be judged as targets", missingNodes(snapshot)),
		warnOf("saved more than once with different contents and no newer resourceVersion, so one copy was picked",
			conflicts),
		warnOf("skipped what could not be read as saved objects", l.skipped),
	} {
		if warning != "" {
			snapshot.Warnings = append(snapshot.Warnings, warning)
		}
	}
	return snapshot, nil
}

// readPath reads something that the user named, which must hold objects.
func (l *loader) readPath(ctx context.Context, path string, stdin io.Reader) (err error) {
	before := l.objectsSeen
	if path == Stdin {
		path = "standard input"
		err = l.readNamed(ctx, path, stdin)
	} else if info, _ := os.Stat(path); info != nil && info.IsDir() {
		err = l.readFolder(ctx, path)
	} else {
		err = withFile(path, func(file io.Reader) error { return l.readNamed(ctx, path, file) })
	}
	if err == nil && l.objectsSeen == before {
		return fmt.Errorf("%s: %w", path, errNoObjects)
	}
	return err
}

var errNoObjects = errors.New("found no Kubernetes objects; expected the output of `kubectl get -o yaml|json`, " +
	"a must-gather or a support bundle")

func withFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(read(file), file.Close())
}

// warnOf names the subjects of a warning. It is empty if there are none.
func warnOf(message string, subjects []string) string {
	if len(subjects) == 0 {
		return ""
	}
	return message + ": " + text.Some(slices.Compact(slices.Sorted(slices.Values(subjects))))
}
