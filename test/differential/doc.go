// Package differential compares the forecast with the real kube-scheduler.
//
// It generates clusters from a seed, predicts the target pod of every VM, and asks
// both for the nodes that could take that pod. A longer run is
//
//	go test ./test/differential -v -timeout 30m -args -cases 5000 -seed 2
package differential
