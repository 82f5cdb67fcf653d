package live

import (
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// store holds the objects of one kind. It takes them from a watch and from the
// replies to requests, in any order, and never goes back in time.
type store struct {
	objects map[string]cluster.Object
	// version is how far the watch has come.
	version string
}

// replace takes the result of a list.
func (s *store) replace(objects []cluster.Object, version string) {
	previous := s.objects
	s.objects, s.version = make(map[string]cluster.Object, len(objects)), version
	for _, o := range objects {
		s.objects[cluster.Key(o)] = o
	}
	for _, o := range previous {
		s.observe(o)
	}
}

// apply takes an event from the watch.
func (s *store) apply(o cluster.Object, deleted bool) {
	s.version = o.GetResourceVersion()
	key := cluster.Key(o)
	switch known := s.objects[key]; {
	case known != nil && newer(known.GetResourceVersion(), s.version):
	case deleted:
		delete(s.objects, key)
	default:
		s.objects[key] = o
	}
}

// observe takes an object that the watch may have yet to deliver. One that the
// watch has passed is ignored, since it may have been deleted meanwhile.
func (s *store) observe(o cluster.Object) {
	key, version := cluster.Key(o), o.GetResourceVersion()
	if known := s.objects[key]; newer(version, s.version) && (known == nil || newer(version, known.GetResourceVersion())) {
		s.objects[key] = o
	}
}

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
