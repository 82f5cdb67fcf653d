package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// guests are the VMs that a failover margin is about. The names are "namespace/name".
type guests struct {
	// running are those that would boot elsewhere if their node died.
	running []fit.Guest
	// tied are those that only their own node can run.
	tied []string
	// assumed and unplaced have yet to leave a node that is being drained, and have no target in the plan. The former
	// have been given one, and are among running.
	assumed, unplaced []string
}

// settleGuests returns the guests of a forecast, and leaves out the VMs that can never be started again. A VM that has
// to leave its node needs room whether or not a plan knows where, so it adds those to the forecast.
func (p *Planner) settleGuests(forecast *fit.Forecast) guests {
	var all guests
	var leaving []fit.Guest
	settled := sets.New[string]()
	for pod, node := range forecast.Launchers() {
		guest, isTied, counts := p.guestOf(pod, node)
		switch {
		case !counts || settled.Has(guest.Name):
			continue
		case !forecast.InService(node):
			if !isTied && p.movesOffItsNode(pod) {
				leaving = append(leaving, guest)
			}
			continue
		case isTied:
			all.tied = append(all.tied, guest.Name)
		default:
			all.running = append(all.running, guest)
		}
		settled.Insert(guest.Name)
	}
	slices.Sort(all.tied)

	// One whose migration is under way has a pod on its target too.
	leaving = slices.DeleteFunc(leaving, func(guest fit.Guest) bool { return settled.Has(guest.Name) })
	for i, node := range forecast.PlaceGuests(leaving) {
		guest := leaving[i]
		if node == "" {
			all.unplaced = append(all.unplaced, guest.Name)
			continue
		}
		guest.Node = node
		all.running = append(all.running, guest)
		all.assumed = append(all.assumed, guest.Name)
	}
	return all
}

// guestOf returns the guest of a launcher on a node. counts is false if it is ending, or can never be started again.
func (p *Planner) guestOf(pod *corev1.Pod, node string) (guest fit.Guest, isTied, counts bool) {
	s := p.snapshot
	name := vmOfLauncher(s, pod)
	vm := s.VMs.Get(name.Namespace, name.Name)
	vmi := s.VMIs.Get(name.Namespace, name.Name)
	isEnding := cluster.Terminating(pod) || vm != nil && lifecycle.WantedOff(vm)
	if isEnding || lifecycle.WhyNeverStartable(vm, vmi) != "" {
		return fit.Guest{}, false, false
	}
	boot := p.bootOf(name, vm, vmi)
	isTied = lifecycle.HostDisk(vm, vmi) != "" || p.model.IsTied(boot, node)
	return fit.Guest{Name: name.String(), Node: node, Boot: boot}, isTied, true
}

// bootOf returns the next pod of a VM, and keeps it for the plans to come. Either vm or vmi may be nil.
func (p *Planner) bootOf(name types.NamespacedName, vm *cluster.VM, vmi *cluster.VMI) *fit.Boot {
	if p.boots[name] == nil {
		p.boots[name] = p.model.NewBoot(launcher.ColdStart(p.snapshot, vm, vmi))
	}
	return p.boots[name]
}

// movesOffItsNode reports whether a launcher that is still on a node out of service is to carry on elsewhere.
func (p *Planner) movesOffItsNode(pod *corev1.Pod) bool {
	node := p.snapshot.Node(pod.Spec.NodeName)
	if node == nil || !cluster.NodeReady(node) || slices.Contains(p.hints.Failed, node.Name) {
		return false
	}
	for _, out := range slices.Concat(p.hints.OutEarlier, p.hints.OutLater) {
		if out.Node == node.Name {
			return out.surviving.Has(pod.UID)
		}
	}
	name := vmOfLauncher(p.snapshot, pod)
	resident := undo.OfNode(p.snapshot, node.Name).Resident(name.Namespace, name.Name)
	return resident == nil || !resident.Stop
}
