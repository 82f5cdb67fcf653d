package files

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
)

const excerptSize = 1 << 20

// excerpt keeps the start of a text, and the part that was read last.
type excerpt []byte

func (e *excerpt) Write(p []byte) (int, error) {
	if len(*e) > 4*excerptSize {
		*e = slices.Delete(*e, excerptSize, len(*e)-2*excerptSize)
	}
	*e = append(*e, p...)
	return len(p), nil
}

// mistake is something that people save in place of objects, or along with them.
type mistake struct{ pattern, cause string }

func mistakes() []mistake {
	return []mistake{
		{
			`(?m)^==== START logs for container `,
			"this is what `kubectl cluster-info dump` prints, with logs among the objects; " +
				"run it with -A --output-directory=DIR and name the folder",
		},
		{
			`(?m)^Name: +\S+\r?\n(Namespace|Labels|Roles): `,
			"this is what `kubectl describe` prints; save the objects with `kubectl get -o yaml|json`",
		},
		{
			`(?m)^([^\s:#-][^\n"]*?)?[$%>❯]\s*(sudo )?(kubectl|oc|k) +\S|^[^\s#].*[@:\]].*# *(kubectl|oc|k) +\S`,
			"it has a shell prompt and a command in it; take those lines out, or redirect the command to a file",
		},
	}
}

// explain names the file of an error, and the likely cause.
func explain(name string, seen excerpt, err error) error {
	if err == nil {
		return nil
	}
	for _, m := range mistakes() {
		if regexp.MustCompile(m.pattern).Match(seen) {
			return fmt.Errorf("%s: %s (%w)", name, m.cause, err)
		}
	}
	return fmt.Errorf("%s: %w", name, err)
}

var (
	// kindField leaves out a kind that the end of the text may have cut.
	kindField = regexp.MustCompile(`(?m)(^[ \t-]*)?"?\bkind"? *: *["']?(\w+)\W`)
	// untypedList starts a list whose items have no kind, and whose own comes last.
	untypedList = regexp.MustCompile(`^[-{"\s]*apiVersion"?: *"?([\w./]+)[",\s]*items"?:[-\[{"\s]*metadata`)
)

// mayHoldObjects reports whether a text that does not parse may have a kind that a plan reads. In each
// document the least indented kinds count, since the others are references, such as to an owner.
func (l *loader) mayHoldObjects(seen excerpt) bool {
	for document := range bytes.SplitSeq(seen, []byte("\n"+yamlSeparator)) {
		least := math.MaxInt
		known := bytes.Contains(document, []byte("apiVersion")) || bytes.Contains(document, []byte("resourceVersion"))
		if list := untypedList.FindSubmatch(document); list != nil && l.decoder.versions.Has(string(list[1])) &&
			!bytes.Contains(document, []byte(listKind+"\n")) {
			return true
		}
		for _, field := range kindField.FindAllSubmatch(document, -1) {
			indent := len(field[1])
			kind := string(field[2])
			switch {
			case kind == listKind, indent > least:
			case indent < least:
				least = indent
				known = l.decoder.knowsKind(kind)
			default:
				known = known || l.decoder.knowsKind(kind)
			}
		}
		if known {
			return true
		}
	}
	return false
}
