package render

import "slices"

// groupBy collects items that have the same key, in the order in which the keys first come.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, found := index[k]; !found {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

// transform returns the result of convert for each item.
func transform[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// filter returns a new slice of the wanted items.
func filter[T any](items []T, wanted func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if wanted(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// unique returns the first of each value, in their order.
func unique[T comparable](items []T) []T {
	groups := groupBy(items, func(item T) T { return item })
	return transform(groups, func(group []T) T { return group[0] })
}

func sortedUnique(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
