// Package fit forecasts where the scheduler can put the pods that a drain creates.
//
// Replacement and package launcher predict those pods. A Model indexes one snapshot, and a
// Forecast is a cheap overlay on it in which pods are removed and added.
//
// Forecast.Place works in three steps. A packer assigns the pods to nodes (packer.go, pack.go,
// search.go). Steering decides which of them must be sent to their node, and which can be left to
// the scheduler (steer.go). A diagnosis explains each pod that got no node (diagnosis.go, explain.go).
//
// A pod is given a node only if it passes every rule as things stand. It is refused for certain
// only if it also fails under the most favourable assumptions: terminating pods have gone, pods of
// lower priority are preempted, and the other pods have moved in the best order. Whatever lies
// between is uncertain. No assumption counts on the preemption of a VM.
//
// Two searches build on that. MakeRoom finds the fewest other migrations after which a drain's pods fit (room.go), and
// WorstFailure the further failure of nodes that would leave the most VMs without one (failure.go).
//
// A node is identified by its index in the snapshot's list of nodes, usually in a variable n.
//
// The package reads no clock and depends on no map order: the same objects always
// give the same answer.
package fit
