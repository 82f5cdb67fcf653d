package cli

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recordInvocation parses the command line again, flag by flag, and keeps it without its secrets.
// Reports and suggested commands repeat it.
func (a *app) recordInvocation(cmd *cobra.Command) error {
	in := &a.invocation
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	var given []string
	err := flags.ParseAll(a.Args[1:], func(f *pflag.Flag, value string) error {
		words := flagWords(f, withoutSecret(f.Name, value))
		given = append(given, words...)
		if choosesObjects(f.Name) {
			return nil // A suggested command chooses its own.
		}
		if sectionConnection.has(f) {
			in.Connection = append(in.Connection, words...)
		} else {
			in.Planning = append(in.Planning, words...)
		}
		return nil
	})
	args := flags.Args()
	if dash := flags.ArgsLenAtDash(); dash >= 0 && cmd.Name() == "roll" {
		in.Command = command.Command(args[dash:]).Redact()
		args = args[:dash]
	}
	in.Args = slices.Concat(args, given)
	return err
}

func choosesObjects(flag string) bool {
	return slices.Contains([]string{"namespace", "selector", "on-cordon"}, flag)
}

// flagWords returns a flag and its value as they are typed.
func flagWords(f *pflag.Flag, value string) []string {
	switch {
	case f.NoOptDefVal != "" && value == f.NoOptDefVal:
		return []string{"--" + f.Name}
	case f.Shorthand != "":
		return []string{"-" + f.Shorthand, value}
	}
	return []string{"--" + f.Name + "=" + value}
}

// withoutSecret keeps credentials out of output that may end up in a log or a ticket. The flag
// stays, so that a pasted command fails rather than runs as somebody else.
func withoutSecret(flag, value string) string {
	switch {
	case takesCommand(flag):
		words, err := command.Parse(value)
		if err != nil {
			return command.Redacted
		}
		return words.String()
	case flag == "token", flag == "password":
		return command.Redacted
	case flag == "server", flag == "proxy-url":
		return withoutCredentials(value)
	}
	return value
}

// withoutCredentials redacts the user, the password and the query of a URL.
func withoutCredentials(address string) string {
	if !strings.ContainsAny(address, "@?") {
		return address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return command.Redacted
	}
	hasUser := parsed.User != nil
	parsed.User = nil
	if strings.Contains(parsed.String(), "@") {
		return command.Redacted // The scheme is missing, or the password has a character that ends the host.
	}
	if hasUser {
		parsed.User = url.User(command.Redacted)
	}
	if parsed.RawQuery != "" {
		parsed.RawQuery = command.Redacted
	}
	return parsed.String()
}

func takesCommand(flag string) bool {
	return slices.Contains([]string{"gate", "precheck", "fence"}, flag)
}

// origin is what a report says of where it comes from.
type origin struct {
	context   string
	arguments []string
	// started stands in for the time of the plan, in a report of a command that ended before it had one.
	started time.Time
}

func (a *app) newOrigin() origin {
	o := origin{arguments: a.invocation.Arguments(), started: time.Now().UTC().Truncate(time.Second)}
	if !a.invocation.FromFiles { // Saved objects may be of any cluster.
		o.context = a.contextName()
	}
	return o
}

// contextName returns the kubeconfig context in use, or "" if there is none.
func (a *app) contextName() string {
	if name := *a.connection.Context; name != "" {
		return name
	}
	config, err := a.connection.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return ""
	}
	return config.CurrentContext
}

// addTo notes the origin in a report that has ended with outcome.
func (o origin) addTo(r *report.Report, outcome error) {
	r.Context = o.context
	if r.PlannedAt.IsZero() {
		r.PlannedAt = o.started
	}
	// Where a command's quotes or its "--" were forgotten, its words, and so any password, were taken for nodes.
	if _, unknownNode := errors.AsType[engine.UnknownNodeError](outcome); !unknownNode {
		r.Arguments = o.arguments
	}
}

// addToPlans returns show, but with the origin noted in each event's plan.
func (o origin) addToPlans(show func(report.Event)) func(report.Event) {
	return func(event report.Event) {
		if event.Plan != nil {
			plan := *event.Plan // The engine may still be reading its own.
			o.addTo(&plan, nil)
			event.Plan = &plan
		}
		show(event)
	}
}
