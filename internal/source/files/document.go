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

func (v value) isNull() bool { return v.json.Kind() == 'n' }

func (v value) isObject() bool { return v.json.Kind() == '{' }

// document is one top-level value. Its items are read one by one, so that the text of a list is never held whole.
// kubectl prints "items" before "kind", so only the end of a document tells whether it was a list.
type document struct {
	*loader
	// depth is the number of Lists around it.
	depth int

	// hasItems is set if it has an array named "items", and hasTypedItems if one of those named its own type.
	hasItems, hasTypedItems bool
	// untypedItems lack an apiVersion or a kind, and wait for the list's.
	untypedItems []value
}

// addItem takes one item of a list.
func (d *document) addItem(item value) error {
	if err := d.countValue(); err != nil {
		return err
	}
	meta := typeOf(item.json)
	if !isComplete(meta) {
		d.untypedItems = append(d.untypedItems, value{json: item.json.Clone(), line: item.line})
		return nil
	}
	d.hasTypedItems = true
	return d.addObject(meta, item)
}

// addObject stores an object, or the items of a nested list. It ignores a kind that no plan reads.
func (d *document) addObject(meta metav1.TypeMeta, v value) error {
	d.objectsSeen++
	_, isTypedList := d.decoder.itemType(meta)
	if isTypedList || meta.Kind == listKind {
		return d.addNestedList(v)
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
	kept := d.store.add(typ.Kind, o)
	if kept {
		d.savedAt.observe(d.decoder.lastObjectTime.newest)
		d.savedAt.observeRenewals(o)
	}
	return nil
}

func (d *document) addNestedList(list value) error {
	depth := d.depth + 1
	if depth >= maxListDepth {
		return atLine(list.line, fmt.Errorf("nested too deeply: the limit is %d levels of Lists", maxListDepth))
	}
	return d.readJSON(bytes.NewReader(list.json), list.line, depth)
}

// finish takes all of the document but its items, and decides what it was: a list, an object, or neither.
func (d *document) finish(rest value) error {
	if err := d.countValue(); err != nil {
		return err
	}
	meta := typeOf(rest.json)
	if typ, isTypedList := d.decoder.itemType(meta); isTypedList {
		d.store.present[typ.Kind] = true
		return d.finishList(rest, metav1.TypeMeta{APIVersion: meta.APIVersion, Kind: string(typ.Kind)})
	}
	// This is a bare array, whose rest is null, or the typed list of a kind that no plan reads.
	isOtherList := d.hasTypedItems && (rest.isNull() || strings.HasSuffix(meta.Kind, listKind))
	if meta.Kind == listKind || isOtherList {
		return d.finishList(rest, metav1.TypeMeta{})
	}
	if err := d.checkNotBrokenList(meta); err != nil {
		return atLine(rest.line, err)
	}
	return d.finishObject(rest, meta)
}

// checkNotBrokenList fails for a document that has a list's items, and whose kind is missing or is not a list's.
func (d *document) checkNotBrokenList(meta metav1.TypeMeta) error {
	if d.hasTypedItems && meta.Kind != "" {
		return fmt.Errorf("the list that starts here has kind %.80q, not List", meta.Kind)
	}
	startsAsList := d.hasTypedItems || d.hasItems && meta.APIVersion != ""
	if startsAsList && meta.Kind == "" {
		// This is the one sign that a list in YAML was cut off between two lines.
		return errors.New("the list that starts here has no kind: the file is cut short")
	}
	return nil
}

// finishObject takes a document that is no list. It ignores one that shows no sign of being an object.
func (d *document) finishObject(object value, meta metav1.TypeMeta) error {
	switch {
	case isComplete(meta):
		return d.addObject(meta, object)
	case meta.Kind == "" && d.decoder.versions.Has(meta.APIVersion):
		problem := errors.New("the object that starts here has no kind; is the file cut short?")
		return d.incomplete.failOrDefer(object, problem)
	case meta.APIVersion == "" && d.decoder.knowsKind(meta.Kind):
		return d.incomplete.failOrDefer(object, fmt.Errorf("%s has no apiVersion", meta.Kind))
	default:
		return nil
	}
}

// finishList adds the items that have waited for their type. itemType is empty unless the list is a typed one.
func (d *document) finishList(rest value, itemType metav1.TypeMeta) error {
	d.objectsSeen++
	var list struct {
		Items []struct{} `json:"items"`
	}
	if err := json.Unmarshal(rest.json, &list); err != nil {
		return atLine(rest.line, errors.New("items is not a list"))
	}
	for i, item := range d.untypedItems {
		own := typeOf(item.json)
		meta := metav1.TypeMeta{
			APIVersion: cmp.Or(own.APIVersion, itemType.APIVersion),
			Kind:       cmp.Or(own.Kind, itemType.Kind),
		}
		// In a bare array, a kind that no plan reads may go without an apiVersion, as in troubleshoot's bundles.
		needsVersion := meta.APIVersion == "" && (rest.isObject() || d.decoder.knowsKind(meta.Kind))
		if meta.Kind == "" || needsVersion {
			return atLine(item.line, errors.New("list item needs both apiVersion and kind"))
		}
		if err := d.addObject(meta, item); err != nil {
			return err
		}
		if err := d.limits.checkHeap(); err != nil {
			return err
		}
		d.untypedItems[i] = value{} // Free the text as the objects take its place.
	}
	return nil
}
