package files

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	itemsField = "items"
	listKind   = "List"
)

// value is a piece of valid JSON, and the line of the file on which it starts.
type value struct {
	json jsontext.Value
	line int
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

// document is one top-level value. Its items are read one by one, so that the text of a list is
// never held whole, and kubectl prints them before "kind", so only its end tells what it was.
type document struct {
	*loader
	depth int // in other Lists

	hasItems, hasObjects bool
	untyped              []value // items that leave their type to the list
}

func (d *document) addItem(item value) error {
	if err := d.countValue(); err != nil {
		return err
	}
	meta := typeOf(item.json)
	if meta.Kind == "" || meta.APIVersion == "" {
		d.untyped = append(d.untyped, value{json: item.json.Clone(), line: item.line})
		return nil
	}
	d.hasObjects = true
	return d.addObject(meta, item)
}

func (d *document) addObject(meta metav1.TypeMeta, v value) error {
	d.objectsSeen++
	if _, typed := d.decoder.itemType(meta); typed || meta.Kind == listKind {
		if d.depth+1 >= maxListDepth {
			return atLine(v.line, fmt.Errorf("nested too deeply: the limit is %d levels of Lists", maxListDepth))
		}
		return d.readJSON(bytes.NewReader(v.json), v.line, d.depth+1)
	}
	typ, known := d.decoder.lookup(meta)
	if !known {
		return nil
	}
	d.objectsRead++
	o, err := d.decoder.decode(typ, v.json)
	if err != nil {
		return atLine(v.line, err)
	}
	if d.store.add(typ.Kind, o) {
		d.clock.see(d.decoder.clock.now)
		d.clock.seeRenewals(o)
	}
	return nil
}

// finish takes all but the items, and decides what the document was: a list, an object, or neither.
func (d *document) finish(rest value) error {
	meta := typeOf(rest.json)
	typ, typed := d.decoder.itemType(meta)
	err := d.countValue()
	switch {
	case err != nil:
		return err
	case typed:
		d.store.present[typ.Kind] = true
		return d.finishList(rest, metav1.TypeMeta{APIVersion: meta.APIVersion, Kind: string(typ.Kind)})
	case meta.Kind == listKind, d.hasObjects && (rest.json.Kind() == 'n' || strings.HasSuffix(meta.Kind, listKind)):
		return d.finishList(rest, metav1.TypeMeta{})
	case d.hasObjects && meta.Kind != "":
		err = fmt.Errorf("the list that starts here has kind %.80q, not List", meta.Kind)
	case d.hasObjects, d.hasItems && meta.APIVersion != "" && meta.Kind == "":
		// This is the one sign that a list in YAML was cut off between two lines.
		err = errors.New("the list that starts here has no kind: the file is cut short")
	case meta.Kind == "" && d.decoder.versions.Has(meta.APIVersion):
		return d.strays.judge(rest, errors.New("the object that starts here has no kind; is the file cut short?"))
	case meta.APIVersion == "" && d.decoder.knowsKind(meta.Kind):
		return d.strays.judge(rest, fmt.Errorf("%s has no apiVersion", meta.Kind))
	case meta.Kind == "" || meta.APIVersion == "":
		return nil
	default:
		return d.addObject(meta, rest)
	}
	return atLine(rest.line, err)
}

func (d *document) finishList(rest value, items metav1.TypeMeta) error {
	d.objectsSeen++
	var list struct {
		Items []struct{} `json:"items"`
	}
	if json.Unmarshal(rest.json, &list) != nil {
		return atLine(rest.line, errors.New("items is not a list"))
	}
	for i, item := range d.untyped {
		own := typeOf(item.json)
		meta := metav1.TypeMeta{
			APIVersion: cmp.Or(own.APIVersion, items.APIVersion),
			Kind:       cmp.Or(own.Kind, items.Kind),
		}
		if meta.Kind == "" || meta.APIVersion == "" && (rest.json.Kind() == '{' || d.decoder.knowsKind(meta.Kind)) {
			return atLine(item.line, errors.New("list item needs both apiVersion and kind"))
		}
		if err := cmp.Or(d.addObject(meta, item), d.limits.checkHeap()); err != nil {
			return err
		}
		d.untyped[i] = value{} // Free the text as the objects take its place.
	}
	return nil
}
