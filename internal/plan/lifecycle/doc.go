// Package lifecycle tells, from a snapshot and the undo records, what has become of a VM's guest: whether it has
// ended, by whose wish, and whether and where it can be started again.
package lifecycle
