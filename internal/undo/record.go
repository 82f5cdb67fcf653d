// Package undo defines the records that make every change reversible from any
// machine. Each is an annotation on the object changed, written in the same
// request as the change. docs/undo-records.md describes the format.
package undo

import (
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// Annotation holds the undo record of a node, a budget, a VM, a pod or a MigrationPolicy.
	Annotation = "vmdrain.io/undo"
	// Version is the format that this release writes. A new field needs a new
	// version: an older release must not act on a record that it half understands.
	Version = 3
)

// Header starts every record, in every version.
type Header struct {
	Version int `json:"version"`
	// Node is the node whose maintenance made the change.
	Node string `json:"node"`
}

// For returns the header of a new record.
func For(node string) Header { return Header{Version: Version, Node: node} }

// Change is one value before and after an edit of ours.
type Change[T any] struct {
	Original T `json:"original"`
	Ours     T `json:"ours"`
}

// Revert returns what the value should become. It reports false, and leaves the
// value alone, if someone else has edited it. A nil Change changed nothing.
func (c *Change[T]) Revert(current T) (T, bool) {
	if c == nil {
		return current, true
	}
	if equality.Semantic.DeepEqual(current, c.Ours) || equality.Semantic.DeepEqual(current, c.Original) {
		return c.Original, true
	}
	return current, false
}

// UnreadableError describes a record that is damaged or from a newer release.
type UnreadableError struct {
	// Node is empty if even that could not be read.
	Node       string
	annotation string
	newer      bool
	cause      error
}

func (e *UnreadableError) Error() string {
	if e.newer {
		return fmt.Sprintf("its %s record is from a newer release of vmdrain (%v)", e.annotation, e.cause)
	}
	return fmt.Sprintf("its %s record is damaged (%v)", e.annotation, e.cause)
}

// Why explains the error, for an object of the given kubectl resource name.
func (e *UnreadableError) Why(resource string, o metav1.Object) report.Why {
	why := report.Why{
		Reason:   report.ReasonUnreadableRecord,
		Message:  e.Error() + ", and is left alone",
		Remedies: remedy.List(remedy.Advise("upgrade vmdrain")),
	}
	if e.newer {
		return why
	}
	drop := kubectlArgs("annotate", resource, o, e.annotation+"-")
	if resource == "node" && e.annotation == Annotation {
		// Without its record, the node no longer vouches for those of its VMs.
		first := remedy.Advise(
			"once the node may go back in service, restore what can be, and only then drop the record")
		why.Remedies = remedy.List(first.Restore(o.GetName(), "--uncordon").Kubectl(drop...))
	} else {
		why.Remedies = remedy.List(remedy.Advise("put the object right by hand, then").Kubectl(drop...))
	}
	return why
}

// kubectlArgs returns the arguments of a kubectl command on one object.
func kubectlArgs(verb, resource string, o metav1.Object, more ...string) []string {
	args := []string{verb, resource, o.GetName()}
	if o.GetNamespace() != "" {
		args = append(args, "-n", o.GetNamespace())
	}
	return append(args, more...)
}

// editedByOther explains that a value is neither ours nor the original. what
// names the value, and patch is the merge patch that would put the original back.
func editedByOther(resource string, o metav1.Object, node, what, patch string) *report.Why {
	dropRecord := kubectlArgs("annotate", resource, o, Annotation+"-")
	putBack := kubectlArgs("patch", resource, o, "--type=merge", "-p", patch)
	return &report.Why{
		Reason:  report.ReasonEditedByOther,
		Message: "someone else has changed " + what + " since vmdrain did, so it is left as it is",
		Remedies: remedy.List(
			remedy.Advise("to keep their edit").Kubectl(dropRecord...),
			remedy.Advise("to put the original back").Kubectl(putBack...).Restore(node),
		),
	}
}

// record is any of the types that are stored in an annotation.
type record interface {
	validate() error
}

// read returns the record in one of an object's annotations, or says why it
// cannot be read. Both results are nil if the object has no such annotation.
func read[T record](o metav1.Object, annotation string) (*T, *UnreadableError) {
	text, found := o.GetAnnotations()[annotation]
	if !found {
		return nil, nil
	}
	var header Header
	err := json.Unmarshal([]byte(text), &header)
	if len(validation.IsDNS1123Subdomain(header.Node)) > 0 {
		header.Node = "" // Whoever may edit a VM may write its record, and no node has this name.
	}
	unreadable := func(cause error) *UnreadableError {
		return &UnreadableError{Node: header.Node, annotation: annotation, cause: cause}
	}
	if err != nil {
		return nil, unreadable(err)
	}
	if header.Version > Version {
		problem := unreadable(fmt.Errorf("format %d; this one reads up to %d", header.Version, Version))
		problem.newer = true
		return nil, problem
	}
	if header.Version < 1 || header.Node == "" {
		return nil, unreadable(errors.New("no version, or no valid name of a node"))
	}
	r, err := decode[T](o, text)
	if err != nil {
		return nil, unreadable(err)
	}
	return r, nil
}

// decode unpacks, parses and validates the text of a record. An unknown field is an error.
func decode[T record](o metav1.Object, text string) (*T, error) {
	content, err := unpack(o, text)
	if err != nil {
		return nil, err
	}
	var r T
	decoder := json.NewDecoder(content)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return nil, err
	}
	return &r, r.validate()
}

// write stores a record in an object's undo annotation.
func write(o *metav1.ObjectMeta, r record) {
	metav1.SetMetaDataAnnotation(o, Annotation, encode(r))
}

// encode returns a value as JSON. It is for types that always marshal, and panics on any other.
func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Drop removes an object's undo record.
func Drop(o metav1.Object) { delete(o.GetAnnotations(), Annotation) }
