package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// baseline notes what is in good order before a node's turn, since only that can be waited for.
func baseline(s *cluster.Snapshot, node, id string) *undo.Roll {
	place := &undo.Roll{
		Header:     undo.For(node),
		ID:         id,
		Stage:      undo.StageMaintain,
		Time:       metav1.NewTime(s.Now),
		DaemonSets: readyDaemonSets(s, node),
	}
	place.CephClusters = budget.NewIndex(s).CephClusters(node)
	var idle []string
	for _, pdb := range s.Budgets {
		switch {
		case budget.Healthy(pdb):
		case pdb.Status.ExpectedPods == 0:
			idle = append(idle, cluster.Key(pdb))
		default:
			place.UnhealthyBudgets = append(place.UnhealthyBudgets, cluster.Key(pdb))
		}
	}
	place.UnhealthyBudgets = append(place.UnhealthyBudgets, idle...)
	return place
}

// newPlace does not excuse a budget that is unhealthy only because of the roll's other nodes.
func (n *nodeRoll) newPlace(s *cluster.Snapshot) *undo.Roll {
	place := baseline(s, n.name, n.roll.schedule.ID)
	upset := n.others().upset
	n.inRoll(func(*schedule.Roll) {
		for _, pdb := range cluster.Filter(s.Budgets, budget.Healthy) {
			n.roll.wereHealthy.Insert(cluster.Key(pdb))
		}
		place.UnhealthyBudgets = slices.DeleteFunc(place.UnhealthyBudgets, upset.Intersection(n.roll.wereHealthy).Has)
	})
	place.Turn = n.number
	return place
}

func readyDaemonSets(s *cluster.Snapshot, node string) []string {
	var keys []string
	for _, pod := range s.PodsOn(node) {
		if cluster.ControlledBy(pod, cluster.KindDaemonSet) && cluster.Ready(pod) {
			keys = append(keys, pod.Namespace+"/"+metav1.GetControllerOfNoCopy(pod).Name)
		}
	}
	return keys
}

func bootOf(node *corev1.Node) undo.Boot {
	boot := undo.Boot{ID: node.Status.NodeInfo.BootID, Heartbeat: metav1.NewTime(cluster.Heartbeat(node))}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			boot.ReadySince = c.LastTransitionTime
		}
	}
	return boot
}

// reboot follows a node through a reboot.
type reboot struct {
	before undo.Boot
	// first is the node as it was first seen with its new boot ID.
	first    *undo.Boot
	seenDown bool
}

func (r *reboot) happened(node *corev1.Node) bool {
	if now := bootOf(node); r.first == nil && now.ID != r.before.ID {
		r.first = &now
	}
	return r.first != nil
}

// handlerBack reports whether virt-handler has reported since the reboot. Until
// then its label on the node is left over from before, and means nothing.
func (r *reboot) handlerBack(node *corev1.Node) bool {
	now := bootOf(node)
	if r.before.Heartbeat.IsZero() {
		return true
	}
	// The second test saves a heartbeat's wait where the command outlasted the reboot.
	fresh := now.Heartbeat.After(r.first.Heartbeat.Time) ||
		now.ReadySince.After(r.before.ReadySince.Time) && !now.Heartbeat.Before(&now.ReadySince) &&
			now.Heartbeat.After(r.before.Heartbeat.Time)
	return fresh && node.Labels[virtv1.NodeSchedulable] != "false"
}

func (n *nodeRoll) awaitReturn(ctx context.Context) error {
	reboot := &reboot{before: n.place.Boot}
	err := n.wait(ctx, "Waiting for the node", func(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
		return n.awaitNode(ctx, s, reboot)
	})
	if err == nil {
		return n.restore(ctx)
	}
	if errors.Is(err, errNotSettled) && len(n.Waits) > 0 && n.Waits[0].Reason == report.ReasonNotBack {
		return errors.New(n.Waits[0].Message)
	}
	return err
}

func (n *nodeRoll) settle(ctx context.Context) error {
	err := n.wait(ctx, "Waiting for budgets", func(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
		return awaitBudgets(s, n.place, n.others())
	})
	if err != nil || n.roll.choice.Gate == nil {
		return err
	}
	held, release := n.locks.WhileHeld(ctx, n.name)
	defer release()
	return n.awaitCheck(held, "gate", report.ReasonSettling, n.roll.choice.Gate)
}

// restOfRoll is what a node's settling has to know of the other nodes.
type restOfRoll struct {
	// unfinished is set if any of them has yet to settle.
	unfinished bool
	// upset are the budgets that only their drains have touched.
	upset sets.Set[string]
}

func (n *nodeRoll) others() restOfRoll {
	rest := restOfRoll{upset: sets.New[string]()}
	n.inRoll(func(schedule *schedule.Roll) {
		rest.unfinished = len(schedule.Pending())+len(schedule.Out()) > 1
		for _, other := range n.roll.turns {
			if !slices.Contains(schedule.Finished(), other.name) {
				rest.upset = rest.upset.Union(other.budgets)
			}
		}
		rest.upset = rest.upset.Difference(n.budgets)
	})
	return rest
}

// down is the hold for a node that is not Ready.
func (n *nodeRoll) down(s *cluster.Snapshot, reboot *reboot) reconcile.Wait {
	if !reboot.seenDown {
		reboot.seenDown = true
		n.log.Say(report.EventWaiting, n.ref(), "it is down; waiting for it to come back")
	}
	since := cmp.Or(bootOf(s.Node(n.name)).ReadySince.Time, s.Now)
	return reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonNotBack,
		"it has not come back, and has been down for %s", text.Duration(s.Now.Sub(since).Seconds())).Quiet().
		WithRemedy(remedy.Say("look at its console; once it is back, run the roll again with the same --id, or").
			Restore(n.name))
}

func (n *nodeRoll) awaitNode(ctx context.Context, s *cluster.Snapshot, reboot *reboot) []reconcile.Wait {
	node := s.Node(n.name)
	waiting := func(format string, args ...any) reconcile.Wait {
		return reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonSettling, format, args...)
	}
	reboots := !n.roll.choice.NoReboot
	if reboots && !reboot.happened(node) {
		if !cluster.NodeReady(node) {
			return []reconcile.Wait{n.down(s, reboot)}
		}
		return []reconcile.Wait{
			waiting("waiting for it to reboot").WithRemedy(remedy.Say("if the command does not reboot the node").
				With("--no-reboot")),
		}
	}
	// Our taint would keep the DaemonSets' pods from coming back.
	if record, _ := undo.ReadNode(node); record != nil {
		if undone, _ := record.RevertTaints(node.DeepCopy()); len(undone) > 0 {
			return append(n.editNode(ctx, s, "removing our taint", func(node *corev1.Node) {
				record, _ := undo.ReadNode(node)
				record.RevertTaints(node)
				record.Write(node)
			}), waiting("removing our taint").Quiet())
		}
	}
	switch {
	case !cluster.NodeReady(node):
		return []reconcile.Wait{n.down(s, reboot)}
	case reboots && !reboot.handlerBack(node):
		return []reconcile.Wait{waiting("waiting for a heartbeat from its virt-handler")}
	}
	var waits []reconcile.Wait
	ready := readyDaemonSets(s, n.name)
	for _, set := range s.DaemonSets {
		if key := cluster.Key(set); slices.Contains(n.place.DaemonSets, key) && !slices.Contains(ready, key) {
			waits = append(waits, waiting("waiting for its pod of DaemonSet %s to be Ready", key).
				WithRemedy(remedy.Kubectl("get", "pods", "-n", set.Namespace, "--field-selector",
					"spec.nodeName="+n.name)))
		}
	}
	return waits
}

func awaitBudgets(s *cluster.Snapshot, place *undo.Roll, rest restOfRoll) []reconcile.Wait {
	var waits []reconcile.Wait
	index := budget.NewIndex(s)
	for _, osd := range index.MissedOSDs(place.Node) {
		if rest.unfinished { // It would block the next node, even where Rook keeps no budgets.
			waits = append(waits,
				reconcile.WaitFor(reconcile.Ref(report.KindPod, osd), reconcile.Waiting, report.ReasonSettling,
					"waiting for this OSD to be Ready").
					WithRemedy(remedy.Describe("pod", osd.Namespace, osd.Name)))
		}
	}
	// Rook deletes its budgets and makes them anew, so being healthy or new says nothing of them.
	for _, namespace := range place.CephClusters {
		if cause := index.CephUnsettled(namespace); cause != "" {
			ref := report.Object{Kind: report.KindBudget, Namespace: namespace, Name: budget.CephBudget}
			waits = append(waits,
				reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonSettling, "waiting for Ceph to recover: %s",
					cause).
					WithRemedy(remedy.Kubectl("get", "pdb", "-n", namespace)))
		}
	}
	excused := rest.upset.Clone().Insert(place.UnhealthyBudgets...)
	for _, pdb := range s.Budgets {
		isNew := pdb.CreationTimestamp.After(place.Time.Time)
		mayBeUnlisted := place.CutShort && pdb.Status.ExpectedPods == 0
		switch {
		case budget.Healthy(pdb), cluster.ControlledBy(pdb, cluster.KindVMI):
			continue
		case excused.Has(cluster.Key(pdb)), isNew, mayBeUnlisted, index.HasAllWantedPods(pdb):
			continue
		}
		waits = append(waits,
			reconcile.WaitFor(reconcile.Ref(report.KindBudget, pdb), reconcile.Waiting, report.ReasonSettling,
				"waiting for it to be healthy again").
				WithRemedy(remedy.Describe("pdb", pdb.Namespace, pdb.Name)))
	}
	return waits
}
