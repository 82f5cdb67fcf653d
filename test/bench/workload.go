package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	drainedNode = "n1"
	// slots is KubeVirt's default limit on the migrations out of one node.
	slots = 2
	// podTime is how long a pod takes to stop, and its replacement to be Ready.
	podTime = 200 * time.Millisecond
)

// A workload is what runs on the node to be drained.
type workload struct {
	// guests has the memory of each VM, in GiB.
	guests     []int
	copyPerGiB time.Duration
	// Each Deployment has a budget that lets two of its pods be unavailable.
	deployments, replicas int
	// prefix begins every name.
	prefix string
}

func busyNode(seed uint64) workload {
	guests := []int{2, 2, 2, 2, 2, 2, 4, 4, 4, 4, 4, 4, 8, 8, 8, 8, 16, 16, 32, 64}
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(guests), func(i, j int) { guests[i], guests[j] = guests[j], guests[i] })
	return workload{guests: guests, copyPerGiB: 250 * time.Millisecond, deployments: 10, replicas: 10}
}

// scaledNode has a multiple of 20 VMs and 25 pods.
func scaledNode(factor int) workload {
	return workload{
		guests:      slices.Repeat([]int{1}, 20*factor),
		copyPerGiB:  100 * time.Millisecond,
		deployments: 5 * factor,
		replicas:    5,
	}
}

func (w workload) pods() int { return w.deployments * w.replicas }

func (w workload) copyTime(gib int) time.Duration { return time.Duration(gib) * w.copyPerGiB }

// floor is a time that no drain can beat: that of all copies with every slot full, or of the longest.
func (w workload) floor() time.Duration {
	return max(w.totalCopyTime()/slots, w.copyTime(slices.Max(w.guests)))
}

func (w workload) totalCopyTime() (total time.Duration) {
	for _, gib := range w.guests {
		total += w.copyTime(gib)
	}
	return total
}

func (w workload) objects() []metav1.Object {
	var objects []metav1.Object
	for i, gib := range w.guests {
		objects = append(objects,
			fixture.VM(fmt.Sprint(w.prefix, "vm", i), "", fixture.Memory(fmt.Sprintf("%dGi", gib)),
				knob.CopyTime.To(w.copyTime(gib)).OnGuest))
	}
	for i := range w.deployments {
		name := fmt.Sprint(w.prefix, "app", i)
		deployment := fixture.Deployment(name, int32(w.replicas), knob.StartTime.To(podTime).OnPod,
			knob.StopTime.To(podTime).OnPod)
		objects = append(objects, deployment, fixture.Budget(name, fixture.MaxUnavailable("2")))
	}
	return objects
}
