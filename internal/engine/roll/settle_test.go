package roll

import (
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestARollWaitsForRooksBudgets(t *testing.T) {
	rook := func(name string, allowed int32) cluster.Object {
		pdb := fixture.Budget(name)
		pdb.CreationTimestamp.Time = fixture.Now().Add(time.Minute)
		pdb.Status.DisruptionsAllowed = allowed
		return pdb
	}
	osd := fixture.Pod("osd", "n1", fixture.Labels("app", "rook-ceph-osd"))
	record := baseline(fixture.Snapshot(fixture.Node("n1"), osd, rook("rook-ceph-osd", 1)), "n1", "may")
	for name, tc := range map[string]struct {
		budgets []cluster.Object
		waits   bool
	}{
		"recovering":       {[]cluster.Object{rook("rook-ceph-osd-host-n2", 0)}, true},
		"between the two":  {nil, true},
		"both for a while": {[]cluster.Object{rook("rook-ceph-osd-host-n2", 0), rook("rook-ceph-osd", 1)}, true},
		"an OSD is down":   {[]cluster.Object{rook("rook-ceph-osd", 0)}, true},
		"back to normal":   {[]cluster.Object{rook("rook-ceph-osd", 1)}, false},
	} {
		if waits := waitsToSettle(fixture.Snapshot(tc.budgets...), record, otherNodes{}); (len(waits) > 0) != tc.waits {
			t.Errorf("%s: got %+v", name, waits)
		}
	}
}

func TestARollWaitsForTheNodesOSD(t *testing.T) {
	osd := fixture.Pod("osd", "n1", fixture.UnreadyFor(time.Hour), fixture.Labels("app", "rook-ceph-osd"))
	if waits := waitsToSettle(fixture.Snapshot(fixture.Node("n1"), osd), &undo.Roll{Header: undo.For("n1")},
		otherNodes{anyUnfinished: true}); len(waits) != 1 {
		t.Errorf("got %+v", waits)
	}
}
