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
	types    map[string]cluster.Type // by kind
	versions sets.Set[string]

	unmarshalers, withQuotedNulls *json.Unmarshalers
	// clock has seen the last object that was decoded.
	clock clock
}

func newObjectDecoder() *objectDecoder {
	quantities := json.UnmarshalFunc(unmarshalQuantity)
	d := &objectDecoder{types: map[string]cluster.Type{}, versions: sets.New[string]()}
	d.unmarshalers = json.JoinUnmarshalers(
		quantities, json.UnmarshalFromFunc(d.clock.unmarshalTime),
		shared[corev1.ResourceList](json.WithUnmarshalers(quantities)), shared[map[string]string](),
	)
	d.withQuotedNulls = json.JoinUnmarshalers(json.UnmarshalFromFunc(skipQuotedNull), d.unmarshalers)
	// A kind that is in both is decoded in full.
	for _, typ := range slices.Concat(cluster.ReferencedTypes(), cluster.Types(), cluster.OptionalTypes()) {
		d.types[string(typ.Kind)] = typ
		d.versions.Insert(typ.Resource.GroupVersion().String())
	}
	return d
}

// typeOf leaves empty whatever the value does not have as a string.
func typeOf(raw jsontext.Value) (meta metav1.TypeMeta) {
	// The two fields mostly come first, which saves a pass over the rest.
	const start = 128
	_ = json.Unmarshal(raw[:min(start, len(raw))], &meta)
	if meta.Kind == "" || meta.APIVersion == "" {
		_ = json.Unmarshal(raw, &meta, jsontext.AllowDuplicateNames(true))
	}
	return meta
}

// lookup matches by group as well as kind: OpenShift and Longhorn each have a Node of their own.
func (d *objectDecoder) lookup(meta metav1.TypeMeta) (cluster.Type, bool) {
	typ, known := d.types[meta.Kind]
	return typ, known && meta.APIVersion != "" && meta.GroupVersionKind().Group == typ.Resource.Group
}

// itemType returns the type of the items of a typed list, such as a PodList.
func (d *objectDecoder) itemType(list metav1.TypeMeta) (cluster.Type, bool) {
	kind, isList := strings.CutSuffix(list.Kind, listKind)
	typ, known := d.lookup(metav1.TypeMeta{APIVersion: list.APIVersion, Kind: kind})
	return typ, isList && known
}

func (d *objectDecoder) knowsKind(kind string) bool {
	_, known := d.types[strings.TrimSuffix(kind, listKind)]
	return known
}

const quotedNull = `"null"`

// skipQuotedNull undoes what Harvester's support bundle does to each null and each empty string. Names, and
// the values of labels, selectors and taints, stay: they may be meant, and are only compared with their like.
func skipQuotedNull(dec *jsontext.Decoder, into any) error {
	if dec.PeekKind() != '"' || !bytes.HasPrefix(bytes.TrimLeft(dec.UnreadBuffer(), ":, \t\r\n"), []byte(quotedNull)) {
		return errors.ErrUnsupported
	}
	parent, _ := dec.StackIndex(dec.StackDepth())
	field := dec.StackPointer().LastToken()
	if _, isText := into.(*string); isText &&
		(parent == '[' ||
			slices.Contains([]string{"name", "namespace", "claimName", "nodeName", "vmiName", "key", "value"}, field)) {
		return errors.ErrUnsupported
	}
	return dec.SkipValue()
}

func (d *objectDecoder) decode(typ cluster.Type, raw jsontext.Value) (cluster.Object, error) {
	o := typ.New()
	unmarshalers := d.unmarshalers
	d.clock = clock{}
	if bytes.Contains(raw, []byte(quotedNull)) {
		unmarshalers = d.withQuotedNulls
	}
	// Duplicate names were refused when the text was first read.
	if err := json.Unmarshal(raw, o, jsontext.AllowDuplicateNames(true), json.WithUnmarshalers(unmarshalers)); err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSpace(string(typ.Kind)+" "+cluster.Key(o)), describe(err))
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
	const maxLength, maxExponentDigits = 64, 2
	at := bytes.LastIndexAny(raw, "eE")
	if len(raw) > maxLength || at >= 0 && len(bytes.Trim(raw[at+1:], `+-" `)) > maxExponentDigits {
		return fmt.Errorf("%.70s is not a usable quantity", raw)
	}
	return q.UnmarshalJSON(raw)
}

// shared decodes equal text to one value. A cluster's pods repeat a handful of
// requests, labels and selectors, and each copy is many times the size of its
// text. Sharing is safe because a Snapshot's objects are never changed.
func shared[T any](options ...json.Options) *json.Unmarshalers {
	const maxText, maxEntries = 1 << 10, 4 << 10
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
			clear(cache) // what is common comes back at once
		}
		if len(raw) <= maxText {
			cache[string(raw)] = *v
		}
		return nil
	})
}
