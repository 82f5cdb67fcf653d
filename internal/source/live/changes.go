package live

import "github.com/vmdrain/kubectl-vmdrain/internal/cluster"

// OnChange has a function called for each change that a watch brings. It is called while the cache is locked, so it
// must be quick and may not use the Cluster. The change is in any snapshot that is taken after the call.
func (c *Cluster) OnChange(notify func(cluster.Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onChange = notify
}

// notifyOfEvent reports a watch's event, which the store has yet to apply.
func (c *Cluster) notifyOfEvent(kind *kindCache, o cluster.Object, deleted bool) {
	if c.onChange == nil {
		return
	}
	change := cluster.Change{Before: kind.objects[cluster.Key(o)], After: o}
	if deleted {
		change = cluster.Change{Before: o}
	}
	c.onChange(change)
}

// notifyOfList reports what a watch has missed before its kind was listed again. before has the objects as they were.
func (c *Cluster) notifyOfList(kind *kindCache, before map[string]cluster.Object) {
	if c.onChange == nil {
		return
	}
	for key, o := range kind.objects {
		c.onChange(cluster.Change{Before: before[key], After: o})
	}
	for key, o := range before {
		if kind.objects[key] == nil {
			c.onChange(cluster.Change{Before: o})
		}
	}
}
