// Package fit forecasts where the scheduler can put the pods that a drain creates.
//
// Replacement and package launcher predict those pods. A Model indexes
// one snapshot, and a Forecast is a cheap overlay on it in which pods are removed,
// assumed and placed.
//
// A node is named only if it passes every rule as things stand. A request is
// refused for certain only if it also fails under the most favourable outlook, in
// which terminating pods have gone, lesser pods are preempted and the other
// requests have moved in the best order. Whatever lies between is uncertain.
// No outlook counts on the preemption of a VM.
//
// The package reads no clock and depends on no map order: the same objects always
// give the same answer.
package fit
