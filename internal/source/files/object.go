package files

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// objectDecoder turns the JSON of one object into its Go type. Like the API
// server, and unlike encoding/json, it matches field names by exact case.
type objectDecoder struct {
	// types are the kinds that a plan reads, by name, and versions their apiVersions.
	types    map[string]cluster.Type
	versions sets.Set[string]

	// withQuotedNulls does what unmarshalers does, and also reads "null" as null. It is slower.
	unmarshalers, withQuotedNulls *json.Unmarshalers
	// lastObjectTime has the newest time in the last object that was decoded.
	lastObjectTime newestTime
}

func newObjectDecoder() *objectDecoder {
	quantities := json.UnmarshalFunc(unmarshalQuantity)
	d := &objectDecoder{types: map[string]cluster.Type{}, versions: sets.New[string]()}
	d.unmarshalers = json.JoinUnmarshalers(
		quantities,
		json.UnmarshalFromFunc(d.lastObjectTime.unmarshalTime),
		sharingUnmarshaler[corev1.ResourceList](json.WithUnmarshalers(quantities)),
		sharingUnmarshaler[map[string]string](),
	)
	d.withQuotedNulls = json.JoinUnmarshalers(json.UnmarshalFromFunc(skipQuotedNull), d.unmarshalers)
	// The later entry wins, so a kind that is also in ReferencedTypes is decoded in full.
	for _, typ := range slices.Concat(cluster.ReferencedTypes(), cluster.Types(), cluster.OptionalTypes()) {
		d.types[string(typ.Kind)] = typ
		d.versions.Insert(typ.Resource.GroupVersion().String())
	}
	return d
}

// typeOf reads the apiVersion and the kind of a value. It leaves empty one that is missing or is not a string.
func typeOf(raw jsontext.Value) metav1.TypeMeta {
	// The two fields mostly come first, which saves a pass over the rest.
	const start = 128
	var meta metav1.TypeMeta
	_ = json.Unmarshal(raw[:min(start, len(raw))], &meta)
	if !isComplete(meta) {
		_ = json.Unmarshal(raw, &meta, jsontext.AllowDuplicateNames(true))
	}
	return meta
}

func isComplete(meta metav1.TypeMeta) bool { return meta.Kind != "" && meta.APIVersion != "" }

// lookup finds a type that a plan reads. It matches by group as well as kind, since OpenShift and
// Longhorn each have a Node of their own.
func (d *objectDecoder) lookup(meta metav1.TypeMeta) (cluster.Type, bool) {
	typ, known := d.types[meta.Kind]
	if !known || meta.APIVersion == "" {
		return cluster.Type{}, false
	}
	return typ, meta.GroupVersionKind().Group == typ.Resource.Group
}

// itemType returns the type of the items of a typed list, such as a PodList.
func (d *objectDecoder) itemType(list metav1.TypeMeta) (cluster.Type, bool) {
	kind, isList := strings.CutSuffix(list.Kind, listKind)
	typ, known := d.lookup(metav1.TypeMeta{APIVersion: list.APIVersion, Kind: kind})
	return typ, isList && known
}

// knowsKind reports whether a plan reads a kind of this name, or the items of a list of this name.
func (d *objectDecoder) knowsKind(kind string) bool {
	_, known := d.types[strings.TrimSuffix(kind, listKind)]
	return known
}

const quotedNull = `"null"`

// skipQuotedNull reads "null" as null, since Harvester's support bundle writes that for each null and each
// empty string. For any other value it returns errors.ErrUnsupported, which has it decoded as usual.
func skipQuotedNull(dec *jsontext.Decoder, into any) error {
	if !atQuotedNull(dec) {
		return errors.ErrUnsupported
	}
	if _, isString := into.(*string); isString && atNameOrLabelValue(dec) {
		return errors.ErrUnsupported
	}
	return dec.SkipValue()
}

func atQuotedNull(dec *jsontext.Decoder) bool {
	if dec.PeekKind() != '"' {
		return false
	}
	next := bytes.TrimLeft(dec.UnreadBuffer(), ":, \t\r\n")
	return bytes.HasPrefix(next, []byte(quotedNull))
}

// atNameOrLabelValue reports whether the next string is a name, or a value in a label, selector or taint.
// These can really be "null", and do no harm if they are not, since they are only compared with each other.
func atNameOrLabelValue(dec *jsontext.Decoder) bool {
	if parent, _ := dec.StackIndex(dec.StackDepth()); parent == '[' {
		return true
	}
	switch dec.StackPointer().LastToken() {
	case "name", "namespace", "claimName", "nodeName", "vmiName", "key", "value":
		return true
	default:
		return false
	}
}

// decode returns an object that has a name, and no apiVersion or kind.
func (d *objectDecoder) decode(typ cluster.Type, raw jsontext.Value) (cluster.Object, error) {
	d.lastObjectTime = newestTime{}
	unmarshalers := d.unmarshalers
	if bytes.Contains(raw, []byte(quotedNull)) {
		unmarshalers = d.withQuotedNulls
	}
	o := typ.New()
	// Duplicate names were refused when the text was first read.
	err := json.Unmarshal(raw, o, jsontext.AllowDuplicateNames(true), json.WithUnmarshalers(unmarshalers))
	if err != nil {
		subject := strings.TrimSpace(string(typ.Kind) + " " + cluster.Key(o))
		return nil, fmt.Errorf("%s: %w", subject, describe(err))
	}
	if o.GetName() == "" {
		return nil, fmt.Errorf("%s has no metadata.name", typ.Kind)
	}
	// Items of typed lists and of watches have no type fields, so no object keeps them.
	if typed, ok := o.(interface{ GetObjectKind() schema.ObjectKind }); ok {
		typed.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return o, nil
}

// describe rewords a decoding error in terms of the file, not of Go.
func describe(err error) error {
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field := "." + strings.Join(slices.Collect(semantic.JSONPointer.Tokens()), ".")
	if semantic.Err != nil {
		return fmt.Errorf("%s: %w", field, semantic.Err)
	}
	return fmt.Errorf("%s: wrong type of value; expected %v", field, semantic.GoType)
}

// unmarshalQuantity refuses numbers such as 1e-999999999, on which parsing or
// arithmetic would run for hours.
func unmarshalQuantity(raw []byte, q *resource.Quantity) error {
	const maxLength = 64
	const maxExponentDigits = 2
	var exponent []byte
	if e := bytes.LastIndexAny(raw, "eE"); e >= 0 {
		exponent = bytes.Trim(raw[e+1:], `+-" `)
	}
	if len(raw) > maxLength || len(exponent) > maxExponentDigits {
		return fmt.Errorf("%.70s is not a usable quantity", raw)
	}
	return q.UnmarshalJSON(raw)
}

// sharingUnmarshaler decodes equal text to one value. Pods repeat a handful of
// requests, labels and selectors, and each copy is many times the size of its
// text. Sharing is safe because a Snapshot's objects are never changed.
func sharingUnmarshaler[T any](options ...json.Options) *json.Unmarshalers {
	const maxText = 1 << 10
	const maxEntries = 4 << 10
	cache := map[string]T{}
	return json.UnmarshalFunc(func(raw []byte, v *T) error {
		if known, ok := cache[string(raw)]; ok {
			*v = known
			return nil
		}
		if err := json.Unmarshal(raw, v, options...); err != nil {
			return err
		}
		if len(cache) == maxEntries {
			clear(cache) // The common values come back at once.
		}
		if len(raw) <= maxText {
			cache[string(raw)] = *v
		}
		return nil
	})
}
