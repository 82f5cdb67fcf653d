// Package plan decides what a drain does with each VM, pod and budget. It is pure: the same snapshot and options
// always give the same plan.
//
// A Planner indexes a snapshot, and Planner.Drain returns a Node with the verdicts for each node. The steps of a
// plan are listed in drain.go, and each has a file of its own.
package plan
