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
	switch {
	case c == nil:
		return current, true
	case equality.Semantic.DeepEqual(current, c.Ours), equality.Semantic.DeepEqual(current, c.Original):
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
		Remedies: remedy.Of(remedy.Say("upgrade vmdrain")),
	}
	drop := about("annotate", resource, o, e.annotation+"-")
	switch {
	case e.newer:
	case resource == "node" && e.annotation == Annotation:
		// Without its record, the node no longer vouches for those of its VMs.
		first := remedy.Say("once the node may go back in service, restore what can be, and only then drop the record")
		why.Remedies = remedy.Of(first.Restore(o.GetName(), "--uncordon").Kubectl(drop...))
	default:
		why.Remedies = remedy.Of(remedy.Say("put the object right by hand, then").Kubectl(drop...))
	}
	return why
}

// about returns the arguments of a kubectl command on one object.
func about(verb, resource string, o metav1.Object, more ...string) []string {
	args := []string{verb, resource, o.GetName()}
	if o.GetNamespace() != "" {
		args = append(args, "-n", o.GetNamespace())
	}
	return append(args, more...)
}

// edited explains that a value is neither ours nor the original.
func edited(resource string, o metav1.Object, node, what, patch string) *report.Why {
	return &report.Why{
		Reason:  report.ReasonEditedByOther,
		Message: "someone else has changed " + what + " since vmdrain did, so it is left as it is",
		Remedies: remedy.Of(
			remedy.Say("to keep their edit").Kubectl(about("annotate", resource, o, Annotation+"-")...),
			remedy.Say("to put the original back").Kubectl(
				about("patch", resource, o, "--type=merge", "-p", patch)...).Restore(node),
		),
	}
}

type record interface {
	validate() error
}

// read returns nil if the object has no record.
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
	problem := &UnreadableError{Node: header.Node, annotation: annotation, cause: err}
	switch {
	case err != nil:
	case header.Version > Version:
		problem.newer = true
		problem.cause = fmt.Errorf("format %d; this one reads up to %d", header.Version, Version)
	case header.Version < 1 || header.Node == "":
		problem.cause = errors.New("no version, or no valid name of a node")
	default:
		var r *T
		r, problem.cause = decode[T](o, text)
		if problem.cause == nil {
			return r, nil
		}
	}
	return nil, problem
}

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

func write(o *metav1.ObjectMeta, r record) {
	metav1.SetMetaDataAnnotation(o, Annotation, encode(r))
}

// encode is for this package's own types, which always marshal.
func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Drop removes an object's undo record.
func Drop(o metav1.Object) { delete(o.GetAnnotations(), Annotation) }
