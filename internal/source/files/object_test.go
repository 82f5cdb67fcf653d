package files

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// The API types were written for encoding/json. Filling every field shows that
// the faster decoder reads all their tags in the same way.
func TestDecodeAgreesWithEncodingJSON(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(
		func(*metav1.TypeMeta, randfill.Continue) {},
		func(f *metav1.FieldsV1, _ randfill.Continue) { check(t, f.UnmarshalJSON([]byte("{}"))) },
		func(s *string, c randfill.Continue) { *s = "s" + c.String(8) },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewQuantity(c.Int63n(1000), resource.DecimalSI)
		},
		func(i *intstr.IntOrString, c randfill.Continue) { *i = intstr.FromInt32(c.Int31()) },
		func(r *runtime.RawExtension, _ randfill.Continue) { r.Raw = []byte("{}") },
	)
	decoder := newObjectDecoder()
	for _, typ := range cluster.Types() {
		t.Run(string(typ.Kind), func(t *testing.T) {
			filled := typ.New()
			want := typ.New()
			filler.Fill(filled)
			data, err := json.Marshal(filled)
			check(t, err)
			check(t, json.Unmarshal(data, want))
			got, err := decoder.decode(typ, data)
			check(t, err)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
