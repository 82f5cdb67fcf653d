package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// remedyFunc returns what to do about one node's rejection of a pod.
type remedyFunc func(node string) remedy.Remedy

// fixedRemedy returns a remedy that is the same for every node.
func fixedRemedy(format string, args ...any) remedyFunc {
	return func(string) remedy.Remedy { return remedy.Advise(format, args...) }
}

// safeNameOr returns a word that a VM's owner chose if it is a valid Kubernetes name, and otherwise
// the fallback. Any other word could pass for a command in a remedy.
func safeNameOr[T ~string](word T, fallback string) string {
	if len(validation.IsQualifiedName(string(word))) > 0 {
		return fallback
	}
	return string(word)
}

// labelNodeRemedy offers `kubectl label node`, but only for a valid label. The VM's owner chose the
// words, and kubectl would take a key such as --server for a flag.
func labelNodeRemedy(advice, key, value string, flags ...string) remedyFunc {
	valid := len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0
	if !valid {
		return fixedRemedy("correct the VM's template, since no node can have such a label")
	}
	return func(node string) remedy.Remedy {
		args := append([]string{"label", "node", node, key + "=" + value}, flags...)
		return remedy.Advise("%s", advice).Kubectl(args...)
	}
}

// easiestRemedy finds the node that is easiest to make usable, and says how. It weighs all of each
// node's rejections, since lifting a taint is no help on a node that is too small as well. It sorts its argument.
func easiestRemedy(rejecting []rejectingNode) remedy.Remedy {
	slices.SortStableFunc(rejecting, func(a, b rejectingNode) int { return cmp.Compare(a.difficulty, b.difficulty) })
	var best []rejection // hardest first
	var bestNode string
	for _, node := range rejecting {
		if best != nil && noEasierNodeLeft(best, node.difficulty) {
			break
		}
		all := slices.Collect(node.explainer.rejections(node.node))
		slices.SortStableFunc(all, func(a, b rejection) int { return cmp.Compare(b.difficulty(), a.difficulty()) })
		if best == nil || easierToMend(all, best) {
			best = all
			bestNode = node.name
		}
	}

	if best[0].isInherent() {
		return best[0].remedy(bestNode)
	}
	remedies := make([]remedy.Remedy, len(best))
	for i, r := range best {
		remedies[i] = r.remedy(bestNode)
	}
	return remedy.Combine(remedies...)
}

// noEasierNodeLeft reports whether the best node so far, whose rejections are given hardest first, is as
// easy to mend as any node that has a rejection of minDifficulty or more.
func noEasierNodeLeft(best []rejection, minDifficulty int) bool {
	hardest := best[0].difficulty()
	if hardest != minDifficulty {
		return hardest < minDifficulty
	}
	return len(best) == 1 || best[0].isInherent()
}

// easierToMend compares two nodes' rejections, each list with its hardest first: by that one, and then by their number.
func easierToMend(a, b []rejection) bool {
	if a[0].difficulty() != b[0].difficulty() {
		return a[0].difficulty() < b[0].difficulty()
	}
	return len(a) < len(b)
}

// isInherent reports whether a rejection is for the node's size or hardware, so that its others do not matter.
func (r rejection) isInherent() bool { return r.difficulty() >= difficultyOf(reasonTooSmall) }

// difficulty says how hard the rejection is to mend. Higher is harder.
func (r rejection) difficulty() int {
	if r.tooSmall {
		return difficultyOf(reasonTooSmall)
	}
	return difficultyOf(r.reason)
}

// reasonTooSmall stands, in the ranking, for any shortage that emptying the node would not end.
const reasonTooSmall report.Reason = "TooSmall"

// difficultyOf ranks the reasons, from the easiest to mend to the hardest.
func difficultyOf(reason report.Reason) int {
	return slices.Index([]report.Reason{
		report.ReasonCordoned, report.ReasonInMaintenance, report.ReasonGuestPaused,
		report.ReasonInsufficientMemory, report.ReasonInsufficientCPU, report.ReasonInsufficientStorage,
		report.ReasonTooManyPods, report.ReasonAttachLimit,
		report.ReasonTopologySpread, report.ReasonPodAntiAffinity, report.ReasonPodAffinity, report.ReasonHostPort,
		report.ReasonHugepages, report.ReasonDevice,
		report.ReasonDraining, report.ReasonTargetSelector, report.ReasonNodeNotReady, report.ReasonTaint,
		report.ReasonVolumeTopology, report.ReasonNodeAffinity, report.ReasonNodeSelector,
		reasonTooSmall,
		report.ReasonTSCFrequency, report.ReasonMachineType, report.ReasonHyperV,
		report.ReasonCPUFeature, report.ReasonCPUModel, report.ReasonCPUVendor,
		report.ReasonNoVirtualization, report.ReasonArchitecture,
	}, reason)
}
