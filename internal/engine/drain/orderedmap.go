package drain

// orderedMap is a map that remembers the order in which its keys came. The zero value is empty.
type orderedMap[K comparable, V any] struct {
	keys  []K
	byKey map[K]V
}

func (m *orderedMap[K, V]) set(key K, value V) {
	if m.byKey == nil {
		m.byKey = map[K]V{}
	}
	if _, found := m.byKey[key]; !found {
		m.keys = append(m.keys, key)
	}
	m.byKey[key] = value
}

func (m *orderedMap[K, V]) values() []V {
	values := make([]V, len(m.keys))
	for i, key := range m.keys {
		values[i] = m.byKey[key]
	}
	return values
}
