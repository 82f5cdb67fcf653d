package files

import (
	"cmp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// strays follows, through one file, the documents that have just one of apiVersion and kind, and may
// be no objects at all. Helm's Chart.yaml is one, and so are many programs' settings.
type strays struct {
	// tolerated is set for a file that the user did not name.
	tolerated bool
	// first is the error that the first of them would have been.
	first error
}

// judge returns the error about a document that lacks its kind or its apiVersion, or puts it
// off until it is known whether the file holds any objects.
func (s *strays) judge(document value, problem error) error {
	err := atLine(document.line, problem)
	if !s.tolerated || !looksStray(document.json) {
		return err
	}
	s.first = cmp.Or(s.first, err)
	return nil
}

// looksStray reports whether such a document may be something other than a broken object or list.
func looksStray(document jsontext.Value) bool {
	var fields map[string]jsontext.Value
	if json.Unmarshal(document, &fields) != nil {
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
