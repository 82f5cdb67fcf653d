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
	// contested is set if a different copy was just as new.
	contested bool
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
		referenced: referenced, index: map[cluster.Reference]int{}, present: map[cluster.Kind]bool{},
		namespaces: sets.New[string](),
		inventory:  cluster.Inventory{Exists: map[cluster.Reference]bool{}, Listed: sets.New[cluster.Reference]()},
	}
}

// add reports whether the object is of any use to a plan.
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
	i, seen := s.index[id]
	switch {
	case !cluster.Trim(o):
		return false
	case seen:
		s.entries[i] = newer(s.entries[i], entry{object: o})
	default:
		s.index[id] = len(s.entries)
		s.entries = append(s.entries, entry{object: o})
	}
	return true
}

// contents returns the objects, and the names of those whose copies disagree.
func (s *store) contents() (objects []cluster.Object, contested []string) {
	objects = make([]cluster.Object, 0, len(s.entries))
	for _, e := range s.entries {
		objects = append(objects, e.object)
	}
	for id, i := range s.index {
		if e := s.entries[i]; e.contested {
			contested = append(contested, string(id.Kind)+" "+cluster.Key(e.object))
		}
	}
	return objects, contested
}

// newer picks by resourceVersion, a decimal number of any length, and failing
// that by content, which is arbitrary but does not depend on the order.
func newer(a, b entry) entry {
	versionA := a.object.GetResourceVersion()
	versionB := b.object.GetResourceVersion()
	order := cmp.Or(cmp.Compare(len(versionA), len(versionB)), cmp.Compare(versionA, versionB))
	if order == 0 && !reflect.DeepEqual(a.object, b.object) {
		textA, _ := json.Marshal(a.object) // Both were JSON a moment ago.
		textB, _ := json.Marshal(b.object)
		order = bytes.Compare(textA, textB)
		if order != 0 {
			a.contested = true
			b.contested = true
		}
	}
	if order < 0 {
		return b
	}
	return a
}
