// Package cli is the command line: flags to options, and errors to exit codes.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/render"
)

// The exit codes. Scripts depend on them.
const (
	exitOK          = 0
	exitError       = 1
	exitBlocked     = 3
	exitIncomplete  = 4
	exitNotRestored = 5
)

// ExitInterrupted is for a process that is told to stop without tidying up.
const ExitInterrupted = exitIncomplete

// Process is what the program gets from the operating system.
type Process struct {
	// Args starts with the program's own name.
	Args    []string
	Getenv  func(string) string
	Streams genericiooptions.IOStreams
	Version string
	// SaveMemory, if set, is called before saved objects are read.
	SaveMemory func()
	// DivertInterrupt, if set, has the first Ctrl-C call a function instead of ending the context. A nil function
	// undoes that.
	DivertInterrupt func(to func())
}

// app is one run of the program.
type app struct {
	Process
	invocation remedy.Invocation
	stderr     *asyncWriter
	display    render.Display

	connection *genericclioptions.ConfigFlags
	output     choice
	logFormat  choice
	verbosity  int
	options    plan.Options
	// unthrottled lifts the client's limit on requests per second. The limits on requests in flight stay.
	unthrottled bool
	// reported is set once the outcome has been printed.
	reported bool
	// timedOut is set if --timeout has ended the work.
	timedOut bool
}

// Run runs a command line, and returns the exit code.
func Run(ctx context.Context, process Process) int {
	a := newApp(process)
	args := process.Args[1:]
	if strings.Contains(filepath.Base(process.Args[0]), "_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := a.newRoot()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err != nil && !a.reported {
		a.parseOutputFlag(args)
		r, _ := engine.Conclude(nil, err)
		err = a.finish(ctx, r, err)
	}
	return exitCode(err)
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, engine.ErrNotRestored):
		return exitNotRestored
	case errors.Is(err, engine.ErrIncomplete):
		return exitIncomplete
	case errors.Is(err, engine.ErrBlocked):
		return exitBlocked
	}
	return exitError
}

func newApp(process Process) *app {
	a := &app{
		Process:    process,
		stderr:     &asyncWriter{out: process.Streams.ErrOut},
		connection: genericclioptions.NewConfigFlags(false),
		output:     newChoice("", append(reportOutputs(), outputPrometheus)...),
		logFormat:  newChoice("text", "text", "json"),
	}
	// oc runs kubectl's plugins under their own name. A shell leaves the name of what it ran in $_.
	callers := []string{process.Args[0], process.Getenv("KUBECTL_PATH"), process.Getenv("_")}
	a.invocation.OC = slices.ContainsFunc(callers, isOC)
	return a
}

// isOC reports whether a program is oc, or is named as one of its plugins.
func isOC(path string) bool {
	name := strings.TrimSuffix(filepath.Base(path), ".exe")
	return name == "oc" || strings.HasPrefix(name, "oc-") || strings.HasPrefix(name, "oc_")
}

func (a *app) name() string { return a.invocation.Tool() + " vmdrain" }

func (a *app) newRoot() *cobra.Command {
	root := a.newDrainCommand()
	root.Annotations[cobra.CommandDisplayNameAnnotation] = a.name()
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetIn(a.Streams.In)
	root.SetOut(a.Streams.Out)
	root.SetErr(a.Streams.ErrOut)
	root.SetFlagErrorFunc(a.explainFlagError)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Name() == cobra.ShellCompRequestCmd {
			return a.configureLogging() // The command line is only half typed.
		}
		return errors.Join(a.recordInvocation(cmd), a.configureLogging())
	}
	root.AddCommand(
		a.newAssistCommand(), a.newCheckCommand(), a.newRecoverCommand(), a.newRestoreCommand(),
		a.newRollCommand(), a.newShowCommand(), a.newShutdownCommand(), a.newStatusCommand(), a.newVersionCommand(),
	)
	a.installHelp(root)
	a.installCompletion(root)
	return root
}

// configureLogging gives klog a flag set of its own, since KubeVirt's client has
// taken -v on the global one. Without -v, our own messages say all that matters.
func (a *app) configureLogging() error {
	if a.verbosity == 0 {
		klog.SetLogger(logr.Discard())
		return nil
	}
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	klog.SetOutput(a.stderr)
	return flags.Parse([]string{
		fmt.Sprint("-v=", a.verbosity), "-logtostderr=false", "-one_output", "-stderrthreshold=FATAL",
	})
}

var errNoKubeconfig = errors.New(
	"no kubeconfig found: set KUBECONFIG or --kubeconfig, or plan from saved objects with -f")

func (a *app) restConfig() (*rest.Config, error) {
	const dialTimeout, keepAlive = 5 * time.Second, 30 * time.Second
	loader := a.connection.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	// With no kubeconfig, kubectl would go on to try localhost:8080, and report that instead of the cause.
	usesDefaultServer := err == nil && config.Host == clientcmd.ClusterDefaults.Server
	if clientcmd.IsEmptyConfig(err) || usesDefaultServer && !a.choosesCluster(loader) {
		return nil, errNoKubeconfig
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-vmdrain/" + a.Version
	if a.unthrottled {
		config.QPS = -1
	}
	config.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: keepAlive}).DialContext
	return config, nil
}

// choosesCluster reports whether the flags or the kubeconfig name a cluster.
func (a *app) choosesCluster(loader clientcmd.ClientConfig) bool {
	if *a.connection.APIServer != "" {
		return true
	}
	raw, err := loader.RawConfig()
	if err != nil {
		return false
	}
	hasContext := raw.CurrentContext != "" || *a.connection.Context != ""
	return hasContext && len(raw.Clusters) > 0
}

// newEngine connects to the cluster, unless there are files to plan from.
func (a *app) newEngine(files []string) (engine.Engine, error) {
	e := engine.Engine{Files: files, Stdin: a.Streams.In, Invocation: a.invocation}
	if len(files) > 0 {
		if a.SaveMemory != nil {
			a.SaveMemory()
		}
		return e, nil
	}
	config, err := a.restConfig()
	if err != nil {
		return e, err
	}
	e.Client, err = kube.NewClient(config)
	return e, err
}
