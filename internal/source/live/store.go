package live

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// store holds the objects of one kind. It takes them from a watch and from the
// replies to requests, in any order, and never replaces a version with an older one.
type store struct {
	objects map[string]cluster.Object
	// version is the resourceVersion that the watch has reached.
	version string
	// deleted has the objects that a list found gone before the watch did, each with the version of that list.
	deleted map[string]string
}

// replace takes the list from which a watch will start. It keeps the objects that are newer than the list.
func (s *store) replace(objects []cluster.Object, version string) {
	previous := s.objects
	s.objects = make(map[string]cluster.Object, len(objects))
	s.version = version
	for _, o := range objects {
		s.objects[cluster.Key(o)] = o
	}
	maps.DeleteFunc(s.deleted, func(_, at string) bool { return !newer(at, version) })
	for _, o := range previous {
		s.observe(o)
	}
}

// reconcile takes a list of one namespace, or with "" of all, that may be ahead of the watch.
// It drops the objects that the list lacks.
func (s *store) reconcile(objects []cluster.Object, version, namespace string) {
	listed := sets.New[string]()
	for _, o := range objects {
		listed.Insert(cluster.Key(o))
		s.observe(o)
	}
	if s.deleted == nil {
		s.deleted = map[string]string{}
	}
	for key, known := range s.objects {
		inScope := namespace == "" || known.GetNamespace() == namespace
		if !inScope || listed.Has(key) {
			continue
		}
		newerThanList := newer(known.GetResourceVersion(), version)
		if !newerThanList {
			delete(s.objects, key)
			s.deleted[key] = version
		}
	}
}

// deletedSince reports whether an object is known to have been deleted since this version of it.
func (s *store) deletedSince(o cluster.Object) bool {
	at, found := s.deleted[cluster.Key(o)]
	return found && !newer(o.GetResourceVersion(), at)
}

// apply takes an event from the watch.
func (s *store) apply(o cluster.Object, deleted bool) {
	s.version = o.GetResourceVersion()
	key := cluster.Key(o)
	known := s.objects[key]
	if known != nil && newer(known.GetResourceVersion(), s.version) {
		return // A reply has overtaken the watch.
	}
	switch {
	case deleted:
		delete(s.objects, key)
		delete(s.deleted, key)
	case !s.deletedSince(o):
		s.objects[key] = o
	}
}

// observe takes an object that the watch may have yet to deliver. One that the
// watch has passed is ignored, since it may have been deleted meanwhile.
func (s *store) observe(o cluster.Object) {
	key := cluster.Key(o)
	version := o.GetResourceVersion()
	if !newer(version, s.version) || s.deletedSince(o) {
		return
	}
	known := s.objects[key]
	if known == nil || newer(version, known.GetResourceVersion()) {
		s.objects[key] = o
	}
}

// newer reports whether resourceVersion a is later than b. It is false if either is malformed.
func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
