package cluster

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// List holds the objects of one kind, sorted by namespace and name.
type List[T Object] []T

// Get returns the named object, or nil.
func (l List[T]) Get(namespace, name string) T {
	i, found := l.Position(namespace, name)
	if !found {
		var none T
		return none
	}
	return l[i]
}

// Position returns the index of the named object, and whether the list has it.
func (l List[T]) Position(namespace, name string) (int, bool) {
	return sort.Find(len(l), func(i int) int {
		if other := l[i].GetNamespace(); other != namespace {
			return strings.Compare(namespace, other)
		}
		return strings.Compare(name, l[i].GetName())
	})
}

// At returns the objects at some positions, in a new slice.
func (l List[T]) At(positions []int) []T {
	objects := make([]T, len(positions))
	for i, position := range positions {
		objects[i] = l[position]
	}
	return objects
}

// In returns the objects in one namespace.
func (l List[T]) In(namespace string) List[T] {
	from, to := l.bounds(namespace)
	return l[from:to:to]
}

// bounds returns the position of a namespace's first object, and the one after its last.
func (l List[T]) bounds(namespace string) (from, to int) {
	from = sort.Search(len(l), func(i int) bool { return l[i].GetNamespace() >= namespace })
	to = sort.Search(len(l), func(i int) bool { return l[i].GetNamespace() > namespace })
	return from, to
}

// Key returns "namespace/name", or the bare name of a cluster-scoped object.
func Key(o Object) string {
	if o.GetNamespace() == "" {
		return o.GetName()
	}
	return o.GetNamespace() + "/" + o.GetName()
}

// AppendNew appends the items that a list does not have yet.
func AppendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Filter returns the wanted items in a new slice. Unlike slices.DeleteFunc, it leaves a snapshot's lists alone.
func Filter[T any](items []T, wanted func(T) bool) []T {
	var found []T
	for _, item := range items {
		if wanted(item) {
			found = append(found, item)
		}
	}
	return found
}

// listOf returns the objects of type T, sorted.
func listOf[T Object](objects []Object) List[T] {
	var list List[T]
	for _, o := range objects {
		if typed, ok := o.(T); ok {
			list = append(list, typed)
		}
	}
	slices.SortFunc(list, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return list
}
