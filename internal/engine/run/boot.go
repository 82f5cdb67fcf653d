package run

import (
	"context"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
)

// LookUpBootNeeds asks anew whether some VMs have all that they need to boot, such as their Secrets. One answer
// may raise another question, so it repeats until none changes.
func (s *Session) LookUpBootNeeds(ctx context.Context, vms []*plan.VM) error {
	began := time.Now()
	for {
		snapshot := s.Snapshot()
		query := cluster.Query{Known: snapshot.Inventory}
		for _, vm := range vms {
			if vmi := snapshot.VMIs.Get(vm.Namespace, vm.Name); vmi != nil {
				plan.AskAboutBoot(&query, snapshot, vmi)
			}
		}
		changed, err := s.Client.LookUp(ctx, query, began)
		if err != nil || !changed {
			return err
		}
	}
}
