package files

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// incompleteDocuments handles the documents of one file that have an apiVersion or a kind, but not both.
// These may be no objects at all: Helm's Chart.yaml is one, and so are many programs' settings.
type incompleteDocuments struct {
	// mayDefer is set for a file that the user did not name.
	mayDefer bool
	// deferredErr is about the first such document. It counts only if the file turns out to hold objects.
	deferredErr error
}

// failOrDefer returns the error about an incomplete document. If the document may be no object at all,
// and errors may be deferred, it keeps the error for later and returns nil.
func (d *incompleteDocuments) failOrDefer(document value, problem error) error {
	err := atLine(document.line, problem)
	if !d.mayDefer || !mayBeSettings(document.json) {
		return err
	}
	if d.deferredErr == nil {
		d.deferredErr = err
	}
	return nil
}

// mayBeSettings reports whether an incomplete document may be something other than a broken object or list.
func mayBeSettings(document jsontext.Value) bool {
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(document, &fields); err != nil {
		return false
	}
	_, hasKind := fields["kind"]
	_, hasItems := fields[itemsField]
	_, hasMetadata := fields["metadata"]
	if hasKind {
		return !hasItems && !hasMetadata
	}
	// kubectl begins a list with apiVersion and items, so a cut can leave just those, or the first.
	return !hasItems && len(fields) > 1
}
