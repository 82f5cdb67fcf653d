package main

import (
	"context"
	"fmt"

	"github.com/kballard/go-shellquote"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// up says how to reach the lab and what to try in its scene, and keeps it running.
func up(ctx context.Context, l *lab.Lab, scene scene, pluginDir string) error {
	fmt.Printf(`
The lab is up until you press Ctrl-C. In another terminal:

  export KUBECONFIG=%s
  export PATH=%s:"$PATH"

%s
`, shellquote.Join(l.Tester().Kubeconfig), shellquote.Join(pluginDir+":"+l.BinDir), scene.hints)
	<-ctx.Done()
	return nil
}
