package command

import (
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// process is an entry of the system's table of processes.
type process struct {
	id, parent int
	zombie     bool
}

// endDescendants sends each descendant SIGTERM once, and waits until all are gone. Parents come first, or a script
// would go on to its next line. What a process then starts in order to tidy up is spared, unless it is orphaned.
// It returns the processes that it has signalled.
func endDescendants() sets.Set[int] {
	const pollInterval = 50 * time.Millisecond
	signalled := sets.New[int]()
	for {
		running := slices.DeleteFunc(processes(), func(p process) bool { return p.zombie })
		awaited := func(p process) bool { return signalled.Has(p.id) || p.parent == os.Getpid() }
		if !slices.ContainsFunc(running, awaited) {
			return signalled
		}
		terminateNew(running, signalled)
		time.Sleep(pollInterval)
	}
}

// terminateNew sends SIGTERM to each child of this process that is not yet in signalled, and then to
// its descendants, and adds them all to signalled.
func terminateNew(running []process, signalled sets.Set[int]) {
	children := map[int][]int{}
	for _, p := range running {
		children[p.parent] = append(children[p.parent], p.id)
	}
	queue := children[os.Getpid()]
	for len(queue) > 0 {
		id := queue[0]
		queue = queue[1:]
		if signalled.Has(id) {
			continue
		}
		signalled.Insert(id)
		terminate(id)
		queue = append(queue, children[id]...)
	}
}
