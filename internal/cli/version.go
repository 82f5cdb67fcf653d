package cli

import (
	"context"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

type versionInfo struct {
	Version   string `json:"version"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

func (a *app) newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.printVersion(cmd.Context()) },
	}
	setCommonFlags(cmd, `
  -o, --output=FORMAT  Print the version as json or yaml`)
	values := a.newFlagValues()
	values.offerOutputs("the version", outputJSON, outputYAML)
	values.hideClusterFlags()
	values.addTo(cmd)
	return cmd
}

func (a *app) printVersion(ctx context.Context) error {
	info := versionInfo{Version: a.Version, GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if a.wantsDocument() {
		return printDocument(ctx, a, info)
	}
	_, err := fmt.Fprintf(a.Streams.Out, "kubectl-vmdrain %s (%s, %s)\n", info.Version, info.GoVersion, info.Platform)
	return err
}
