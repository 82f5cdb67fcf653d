// Package build makes the objects that tests put into a lab. Everything is in
// the namespace "default" unless it is told otherwise.
package build

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// An Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Builder yields objects, in the order in which to create them.
type Builder interface {
	Objects() []Object
}

// List is a Builder for objects that are already made.
type List []Object

// Objects implements Builder.
func (l List) Objects() []Object { return l }

// Raw wraps objects that are already made. Namespaced ones must name their namespace.
func Raw(objects ...Object) List { return objects }

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}
}
