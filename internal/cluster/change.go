package cluster

// Change is one change to one object. Before is nil if the object is new, and After if it has gone.
type Change struct {
	Before, After Object
}

// Object returns the last version of the object.
func (c Change) Object() Object {
	if c.After != nil {
		return c.After
	}
	return c.Before
}
