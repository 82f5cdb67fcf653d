package command

import (
	"os"
	"syscall"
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
func endDescendants() {
	const pollInterval = 50 * time.Millisecond
	told := sets.New[int]()
	for ; ; time.Sleep(pollInterval) {
		children := map[int][]int{}
		running := false
		for _, p := range processes() {
			if !p.zombie {
				children[p.parent] = append(children[p.parent], p.id)
				running = running || told.Has(p.id) || p.parent == os.Getpid()
			}
		}
		if !running {
			return
		}
		for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
			if id := queue[0]; !told.Has(id) {
				told.Insert(id)
				if p, err := os.FindProcess(id); err == nil {
					_ = p.Signal(syscall.SIGTERM)
					_ = p.Release() // It may have ended, or be another user's.
				}
				queue = append(queue, children[id]...)
			}
		}
	}
}
