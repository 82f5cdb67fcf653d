package cli

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
)

// noteInvocation reads the command line once more, flag by flag, for the commands that we suggest.
func (a *app) noteInvocation(cmd *cobra.Command) error {
	in := &a.invocation
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	var given []string
	err := flags.ParseAll(a.Args[1:], func(f *pflag.Flag, value string) error {
		words := spellFlag(f, withoutSecret(f.Name, value))
		given = append(given, words...)
		switch {
		// They choose objects, as a suggested command does for itself.
		case f.Name == "namespace", f.Name == "selector", f.Name == "on-cordon":
		case sectionConnection.has(f):
			in.Connection = append(in.Connection, words...)
		default:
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

func spellFlag(f *pflag.Flag, value string) []string {
	switch {
	case f.NoOptDefVal != "" && value == f.NoOptDefVal:
		return []string{"--" + f.Name}
	case f.Shorthand != "":
		return []string{"-" + f.Shorthand, value}
	}
	return []string{"--" + f.Name + "=" + value}
}

// withoutSecret keeps credentials out of output that may end up in a log. The flag
// stays, so that the pasted command fails rather than runs as somebody else.
func withoutSecret(flag, value string) string {
	const hidden = command.Redacted
	switch {
	case takesCommand(flag):
		words, err := command.Parse(value)
		if err != nil {
			return hidden
		}
		return words.String()
	case flag == "token", flag == "password":
		return hidden
	case (flag == "server" || flag == "proxy-url") && strings.Contains(value, "@"):
		address, err := url.Parse(value)
		if err != nil || address.User == nil {
			return hidden
		}
		address.User = url.User(hidden)
		return address.String()
	}
	return value
}

func takesCommand(flag string) bool { return flag == "gate" || flag == "precheck" || flag == "fence" }

// withoutCommand rewords the error about a flag whose value is a command, since pflag's repeats the value.
func withoutCommand(err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok || !takesCommand(invalid.GetFlag().Name) {
		return err
	}
	return fmt.Errorf("invalid argument for --%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
}
