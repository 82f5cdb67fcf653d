package live

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// store holds the objects of one kind. It takes them from a watch and from the
// replies to requests, in any order, and never goes back in time.
type store struct {
	objects map[string]cluster.Object
	// version is how far the watch has come.
	version string
	// deleted has the objects that a list, at these versions, found gone ahead of the watch.
	deleted map[string]string
}

// replace takes the result of a list.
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
		if (namespace == "" || known.GetNamespace() == namespace) && !listed.Has(key) &&
			!newer(known.GetResourceVersion(), version) {
			delete(s.objects, key)
			s.deleted[key] = version
		}
	}
}

// outlived reports whether an object is known to have been deleted since this version of it.
func (s *store) outlived(o cluster.Object) bool {
	at, found := s.deleted[cluster.Key(o)]
	return found && !newer(o.GetResourceVersion(), at)
}

// apply takes an event from the watch.
func (s *store) apply(o cluster.Object, deleted bool) {
	s.version = o.GetResourceVersion()
	key := cluster.Key(o)
	known := s.objects[key]
	switch {
	case known != nil && newer(known.GetResourceVersion(), s.version):
	case deleted:
		delete(s.objects, key)
		delete(s.deleted, key)
	case !s.outlived(o):
		s.objects[key] = o
	}
}

// observe takes an object that the watch may have yet to deliver. One that the
// watch has passed is ignored, since it may have been deleted meanwhile.
func (s *store) observe(o cluster.Object) {
	key := cluster.Key(o)
	version := o.GetResourceVersion()
	if known := s.objects[key]; newer(version, s.version) && !s.outlived(o) &&
		(known == nil || newer(version, known.GetResourceVersion())) {
		s.objects[key] = o
	}
}

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
