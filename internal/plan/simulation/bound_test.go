package simulation

import (
	"math"
	"slices"
	"time"
)

// lowerBound is a time before which no roll of a scenario could end, even one that knew the real durations
// and moved each VM once. It knows nothing of room, quorums and budgets, nor of shutdowns and evictions.
func lowerBound(s scenario) time.Duration {
	var copying, longestCopy, reboots time.Duration
	shortestReboot := time.Duration(math.MaxInt64)
	for _, name := range s.names {
		n := s.node(name)
		reboots += n.reboot + n.settling
		shortestReboot = min(shortestReboot, n.reboot+n.settling)
	}
	for _, v := range s.vms {
		if v.action == migrates && slices.Contains(s.names, v.node.name) {
			copying += v.copying
			longestCopy = max(longestCopy, v.copying)
		}
	}
	return max(
		copying/time.Duration(s.perCluster)+shortestReboot,
		reboots/time.Duration(s.rules.Width),
		longestCopy+shortestReboot,
	)
}
