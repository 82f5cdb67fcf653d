package page_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// fleet has six VMs on each node. Every tenth node also has one that restarts, one that is tied to it, and a
// single replica under a budget.
func fleet(nodes int) (*cluster.Snapshot, []string) {
	random := rand.New(rand.NewPCG(1, 0))
	teams := []string{"finance", "office", "research", "shop", "logistics", "support"}
	objects := []cluster.Object{fixture.KubeVirt("v1.9.0")}
	names := []string{}
	for i := range nodes {
		node := fmt.Sprintf("worker-%03d", i+1)
		objects = append(objects, fixture.Node(node))
		names = append(names, node)
		in := func(namespace string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(namespace)) }
		for j := range 6 {
			objects = append(objects,
				fixture.VM(fmt.Sprint("app-", i, "-", j), node, in(teams[random.IntN(len(teams))]),
					fixture.Memory(fmt.Sprint(4<<random.IntN(4), "Gi"))))
		}
		if i%10 == 0 {
			name := fmt.Sprint("licenses-", i)
			objects = append(objects,
				fixture.VM(fmt.Sprint("dc", i), node, in("directory"), fixture.Eviction(virtv1.EvictionStrategyNone)),
				fixture.VM(fmt.Sprint("trainer-", i), node, in("research"), fixture.Memory("64Gi"),
					fixture.LikePod(fixture.Selects(corev1.LabelHostname, node))),
				fixture.All(fixture.DeploymentWith(name, fixture.Pod(name, node))...), fixture.Budget(name),
			)
		}
	}
	return fixture.Snapshot(objects...), names
}

// rollOf takes the nodes in order, so that what leaves the first is hit again on a later one.
func rollOf(nodes int) *report.Report {
	s, names := fleet(nodes)
	rules := schedule.Rules{Width: 1 + nodes/50, RebootTime: 10 * time.Minute, InOrder: true}
	// Only a cancellation fails it.
	r, _ := schedule.NewRoll(s, names, rules, &plan.Options{StopUnmovable: true}).
		Forecast(context.Background(), s, func(*plan.Node) {})
	r.Command = report.CommandRoll
	r.DryRun = true
	return r
}

func blockedCheck() *report.Report {
	s, names := fleet(3)
	r := plan.New(s, &plan.Options{}, plan.Hints{}).Check(names...)
	r.Command = report.CommandCheck
	r.DryRun = true
	return r
}

// tightCheck has moves that make room, and every answer about a failover margin.
func tightCheck() *report.Report {
	s, names := fleet(4)
	r := plan.New(s, &plan.Options{StopUnmovable: true}, plan.Hints{}).Check(names...)
	r.Command = report.CommandCheck
	r.DryRun = true
	r.Result = report.Blocked
	var tied []string
	for i := range 9 {
		tied = append(tied, fmt.Sprint("research/gpu-", i))
	}
	for i := range r.Nodes {
		r.Nodes[i].Failover = &report.Failover{Asked: "1", Holds: i > 0, CutShort: i == 1, Tied: tied}
	}
	r.Nodes[0].Result = report.Blocked
	r.Nodes[0].Blockers = []report.Finding{{
		Object: report.Object{Kind: report.KindNode, Name: names[0]},
		Why:    report.Why{Reason: report.ReasonFailover, Message: "if worker-002 died too, shop/db could not boot"},
	}}
	r.Nodes[2].MakeRoom = []report.Move{
		{Namespace: "mail", Name: "relay", From: names[1], To: names[3]},
		{Namespace: "mail", Name: "spool", From: names[1], To: names[0]},
	}
	return r
}

// finishedRoll went exactly to plan.
func finishedRoll() *report.Report {
	r := rollOf(3)
	at := func(seconds float64) time.Time { return fixture.Now().Add(time.Duration(seconds) * time.Second) }
	r.DryRun = false
	r.Result = report.Restored
	r.User = "ada"
	r.Period = report.Period{StartedAt: at(0), FinishedAt: at(r.Estimate.Seconds)}
	for i, n := range r.Nodes {
		r.Nodes[i].Result = report.Restored
		for j, vm := range n.VMs {
			n.VMs[j].Done = true
			n.VMs[j].Seconds = vm.EstimatedSeconds
		}
		for j := range n.Budgets {
			n.Budgets[j].Opened = true
		}
	}
	return r
}

// hostile would, unescaped, run a script, fetch a picture, end an attribute, hide the page and reverse the text.
const (
	visible = `"'></style></title><script>window.owned=1</script>` +
		`<img src=/stolen onerror=window.owned=1><style>*{display:none}</style>{{.}}&amp;ü`
	hostile = visible + "\u202e\x1b" +
		"WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW"
)

// hostileReport has it in every string that the page shows.
func hostileReport() *report.Report {
	why := report.Why{
		Reason:   hostile,
		Message:  hostile,
		Remedies: remedy.List(remedy.Advise(hostile).Kubectl(visible), remedy.Remedy{Verbatim: hostile}),
	}
	findings := []report.Finding{{Object: report.Object{Kind: hostile, Namespace: hostile, Name: hostile}, Why: why}}
	n := report.Node{
		Name: hostile, Result: report.Incomplete, Warnings: []string{hostile}, Blockers: findings,
		Unrestored: findings, Undone: findings,
		Budgets:  []report.Budget{{Namespace: hostile, Name: hostile, Opened: true, Why: why}},
		Timeline: []report.Span{{Stage: report.StageEvict}, {Stage: hostile, Start: -5, End: 1e6}},
		MakeRoom: []report.Move{{Namespace: hostile, Name: hostile, From: hostile, To: hostile}},
		Failover: &report.Failover{Asked: hostile, Tied: []string{hostile}},
	}
	for _, action := range []report.VMAction{
		report.VMMigrate, report.VMRestart, report.VMStop, report.VMBlocked, hostile,
	} {
		n.VMs = append(n.VMs, report.VM{
			Namespace: hostile, Name: hostile, Target: hostile, Action: action, Done: true, Why: why,
			Rejected: []report.Rejection{{Nodes: []string{hostile}, Message: hostile}},
		})
	}
	return &report.Report{
		Result: report.Incomplete, Error: hostile, User: hostile, Warnings: []string{hostile}, Nodes: []report.Node{n},
		Estimate: report.Estimate{Basis: hostile},
		Period:   report.Period{StartedAt: fixture.Now(), FinishedAt: fixture.Now()}, Memory: []report.Memory{
			{Node: hostile, AllocatableBytes: 1, BeforeBytes: -1, AfterBytes: 9},
		},
	}
}
