package files

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
)

const excerptSize = 1 << 20

// excerpt is a writer that keeps the start of a text and its latest part, so that an error can be explained.
type excerpt []byte

func (e *excerpt) Write(p []byte) (int, error) {
	if len(*e) > 4*excerptSize {
		*e = slices.Delete(*e, excerptSize, len(*e)-2*excerptSize)
	}
	*e = append(*e, p...)
	return len(p), nil
}

// mistake is something that people save in place of objects, or along with them.
type mistake struct {
	// pattern is a regular expression that finds it in the text.
	pattern string
	cause   string
}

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
	// kindField captures the indent and the value of a "kind". It leaves out one that the end of the text may have cut.
	kindField = regexp.MustCompile(`(?m)(^[ \t-]*)?"?\bkind"? *: *["']?(\w+)\W`)
	// untypedList captures the apiVersion of a list whose items have no kind, and whose own kind comes last.
	untypedList = regexp.MustCompile(`^[-{"\s]*apiVersion"?: *"?([\w./]+)[",\s]*items"?:[-\[{"\s]*metadata`)
)

// mayHoldObjects reports whether a text that does not parse may have a kind that a plan reads.
func (d *objectDecoder) mayHoldObjects(text []byte) bool {
	for document := range bytes.SplitSeq(text, []byte("\n"+yamlSeparator)) {
		if d.isListCutBeforeKind(document) {
			return true
		}
		kinds := outermostKinds(document)
		if slices.ContainsFunc(kinds, d.knowsKind) {
			return true
		}
		if len(kinds) == 0 && hasObjectFields(document) {
			return true
		}
	}
	return false
}

// isListCutBeforeKind reports whether a document starts as a typed list of an API that a plan reads, and lacks its end.
func (d *objectDecoder) isListCutBeforeKind(document []byte) bool {
	match := untypedList.FindSubmatch(document)
	if match == nil {
		return false
	}
	apiVersion := string(match[1])
	return d.versions.Has(apiVersion) && !bytes.Contains(document, []byte(listKind+"\n"))
}

// outermostKinds returns the least indented kinds of a document, other than List. The deeper ones are
// references, such as to an owner.
func outermostKinds(document []byte) []string {
	var kinds []string
	leastIndent := math.MaxInt
	for _, match := range kindField.FindAllSubmatch(document, -1) {
		indent := len(match[1])
		kind := string(match[2])
		if kind == listKind || indent > leastIndent {
			continue
		}
		if indent < leastIndent {
			leastIndent = indent
			kinds = nil
		}
		kinds = append(kinds, kind)
	}
	return kinds
}

func hasObjectFields(document []byte) bool {
	return bytes.Contains(document, []byte("apiVersion")) || bytes.Contains(document, []byte("resourceVersion"))
}
