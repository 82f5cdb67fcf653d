package main

import (
	"context"
	"fmt"

	"github.com/kballard/go-shellquote"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func up(ctx context.Context, l *lab.Lab, pluginDir string) error {
	fmt.Printf(`
The lab is up until you press Ctrl-C. In another terminal:

  export KUBECONFIG=%s
  export PATH=%s:"$PATH"

  kubectl get vmi,pods,pdb -o wide
  kubectl vmdrain n1 --dry-run
  kubectl vmdrain n1
  kubectl annotate node n1 %s=5s
  kubectl vmdrain restore n1

To see a copy that does not converge, begin with:

  kubectl annotate vmi database --overwrite %s=8Gi
`, shellquote.Join(l.Tester().Kubeconfig), shellquote.Join(pluginDir+":"+l.BinDir), knob.Reboot, knob.DirtyRate)
	<-ctx.Done()
	return nil
}
