package live

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

func TestStoreNeverGoesBackInTime(t *testing.T) {
	type update func(*store)
	at := func(version string) cluster.Object {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", ResourceVersion: version}}
	}
	watched := func(version string) update { return func(s *store) { s.apply(at(version), false) } }
	deleted := func(version string) update { return func(s *store) { s.apply(at(version), true) } }
	replied := func(version string) update { return func(s *store) { s.observe(at(version)) } }
	listed := func(version string, objects ...cluster.Object) update {
		return func(s *store) { s.replace(objects, version) }
	}
	reloaded := func(version string, objects ...cluster.Object) update {
		return func(s *store) { s.reconcile(objects, version, "") }
	}
	const gone = ""
	for name, test := range map[string]struct {
		updates []update
		want    string
	}{
		"a fresh list that lacks the object":       {[]update{reloaded("9")}, gone},
		"a watch that lags behind a fresh list":    {[]update{reloaded("9"), watched("7"), replied("8")}, gone},
		"the same name again after a fresh list":   {[]update{reloaded("9"), watched("10")}, "10"},
		"a fresh list that is overtaken":           {[]update{replied("9"), reloaded("7")}, "9"},
		"a reply shows at once":                    {[]update{replied("9")}, "9"},
		"versions are numbers":                     {[]update{replied("9"), replied("10")}, "10"},
		"a watch that lags behind a reply":         {[]update{replied("9"), watched("7")}, "9"},
		"a watch that overtakes a reply":           {[]update{replied("7"), watched("9")}, "9"},
		"replies out of order":                     {[]update{replied("9"), replied("7")}, "9"},
		"a late reply about a deleted object":      {[]update{deleted("9"), replied("7")}, gone},
		"the late deletion of a predecessor":       {[]update{replied("9"), deleted("7")}, "9"},
		"a deletion whose reply came first":        {[]update{replied("9"), deleted("9")}, gone},
		"a list that lacks the object":             {[]update{replied("7"), listed("9")}, gone},
		"a list from before the object's creation": {[]update{replied("9"), listed("7")}, "9"},
		"a list from before the object's editing":  {[]update{replied("9"), listed("7", at("6"))}, "9"},
	} {
		t.Run(name, func(t *testing.T) {
			var s store
			s.replace([]cluster.Object{at("3")}, "5")
			for _, apply := range test.updates {
				apply(&s)
			}
			got := gone
			if o, found := s.objects[cluster.Key(at(""))]; found {
				got = o.GetResourceVersion()
			}
			if got != test.want {
				t.Errorf("the store has version %q, want %q", got, test.want)
			}
		})
	}
}
