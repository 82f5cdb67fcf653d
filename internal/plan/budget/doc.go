// Package budget judges PodDisruptionBudgets: which will let a drain through by themselves, which
// are safety locks, and which can never be satisfied. It is pure.
//
// A safety lock is a budget that an operator keeps at no allowed disruptions on purpose, to protect
// data or a quorum. To relax or open a budget is to edit it so that one pod can be evicted. To surge
// a pod is to start its replacement before the pod is evicted.
//
// Index.Judge is the entry point. It counts each budget's pods (evaluation.go), decides what to do
// about the budget (decide.go), and returns a Verdict.
package budget
