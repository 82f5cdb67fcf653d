package files

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// entry is an object and what is known about it.
type entry struct {
	object cluster.Object
	// conflicting is set if a different copy was just as new.
	conflicting bool
}

// store keeps one copy of each object: the same one, whatever the order of arrival.
type store struct {
	// entries are in a slice, which the garbage collector walks twice as fast as a map.
	entries []entry
	index   map[cluster.Reference]int
	// present holds the kinds that were saved, if only as an empty typed list.
	present   map[cluster.Kind]bool
	inventory cluster.Inventory
	// referenced are the kinds whose names go into the inventory.
	referenced sets.Set[cluster.Kind]
	// namespaces are those of the objects.
	namespaces sets.Set[string]
}

func newStore() *store {
	referenced := sets.New[cluster.Kind]()
	for _, typ := range cluster.ReferencedTypes() {
		referenced.Insert(typ.Kind)
	}
	return &store{
		referenced: referenced,
		index:      map[cluster.Reference]int{},
		present:    map[cluster.Kind]bool{},
		namespaces: sets.New[string](),
		inventory:  cluster.Inventory{Exists: map[cluster.Reference]bool{}, Listed: sets.New[cluster.Reference]()},
	}
}

// add notes that an object was saved. If a plan has any use for it, add trims it, keeps it and returns true.
func (s *store) add(kind cluster.Kind, o cluster.Object) bool {
	s.present[kind] = true
	id := cluster.Reference{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName()}
	if id.Namespace != "" {
		s.namespaces.Insert(id.Namespace)
	}
	if s.referenced.Has(kind) {
		s.inventory.Exists[id] = true
		s.inventory.Listed.Insert(cluster.Reference{Kind: kind, Namespace: id.Namespace})
	}
	useful := cluster.Trim(o)
	if !useful {
		return false
	}
	if i, seen := s.index[id]; seen {
		s.entries[i] = newer(s.entries[i], entry{object: o})
		return true
	}
	s.index[id] = len(s.entries)
	s.entries = append(s.entries, entry{object: o})
	return true
}

func (s *store) objects() []cluster.Object {
	objects := make([]cluster.Object, 0, len(s.entries))
	for _, e := range s.entries {
		objects = append(objects, e.object)
	}
	return objects
}

// conflicts names, in no order, the objects whose newest copies disagree.
func (s *store) conflicts() []string {
	var names []string
	for id, i := range s.index {
		if e := s.entries[i]; e.conflicting {
			names = append(names, string(id.Kind)+" "+cluster.Key(e.object))
		}
	}
	return names
}

// newer picks one of two copies by resourceVersion. If that is the same and they differ, it picks by
// content, which is arbitrary but does not depend on the order, and marks the result as conflicting.
func newer(a, b entry) entry {
	order := compareVersions(a.object.GetResourceVersion(), b.object.GetResourceVersion())
	if order == 0 {
		order = compareContents(a.object, b.object)
		if order != 0 {
			a.conflicting = true
			b.conflicting = true
		}
	}
	if order < 0 {
		return b
	}
	return a
}

// compareVersions orders decimal numbers of any length. A missing one comes first.
func compareVersions(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func compareContents(a, b cluster.Object) int {
	if reflect.DeepEqual(a, b) {
		return 0
	}
	textA, _ := json.Marshal(a) // Both were JSON a moment ago.
	textB, _ := json.Marshal(b)
	return bytes.Compare(textA, textB)
}
