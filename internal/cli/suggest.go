package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
)

// equivalent is how vmdrain spells what another tool has a command for.
type equivalent struct {
	// command is empty for a drain, which has none.
	command string
	flags   []string
}

// equivalentOf returns our spelling of a word that other tools use as a command, if it is one.
func equivalentOf(word string) (equivalent, bool) {
	switch word {
	case "drain", "evacuate", "cordon":
		return equivalent{}, true
	case "plan", "dry-run":
		return equivalent{flags: []string{"--dry-run"}}, true
	case "uncordon", "undo", "undrain", "cancel":
		return equivalent{command: "restore"}, true
	case "get", "list", "ls":
		return equivalent{command: "status"}, true
	}
	return equivalent{}, false
}

// suggestEquivalent adds our spelling of the command line to an error, if its first word is another tool's command.
// That line is never run unasked: the word could as well be the name of a node that has been deleted.
func (a *app) suggestEquivalent(cmd *cobra.Command, err error) error {
	typed := a.invocation.Args
	if len(typed) == 0 {
		return err
	}
	ours, found := equivalentOf(typed[0])
	if !found {
		return err
	}
	var args []string
	if ours.command != "" {
		args = append(args, ours.command)
	}
	choosesNodes := cmd.Flags().NArg() > 1 || cmd.Flags().Changed("selector")
	if !choosesNodes && ours.command != "status" {
		args = append(args, "NODE")
	}
	line := a.invocation.VMDrainLine(slices.Concat(args, typed[1:], ours.flags))
	return fmt.Errorf("%w, and %q is not a command. Did you mean:\n%s", err, typed[0], line)
}

// suggestCommand improves the error for an unknown node whose name looks like a command.
func (a *app) suggestCommand(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[engine.UnknownNodeError](err)
	if !ok {
		return err
	}
	name := string(unknown)
	_, isOtherToolsCommand := equivalentOf(name)
	if isOtherToolsCommand && name == cmd.Flags().Arg(0) {
		return a.suggestEquivalent(cmd, err)
	}
	if commands := cmd.SuggestionsFor(name); len(commands) > 0 {
		return fmt.Errorf("%w; did you mean the command %q?", err, commands[0])
	}
	return err
}

// explainFlagError adds to an error in the flags what the user may have wanted, or else where the help is.
func (a *app) explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		name := invalid.GetFlag().Name
		if takesCommand(name) {
			// pflag's message repeats the value, which may contain a password.
			err = fmt.Errorf("invalid argument for --%s: %w", name, invalid.Unwrap())
		}
		if flags := a.flagsThatTake(cmd, similarFlags(name), invalid.GetValue()); len(flags) > 0 {
			return fmt.Errorf("%w; did you mean %s?", err, strings.Join(flags, " or "))
		}
	}
	ours, _ := equivalentOf(cmd.Flags().Arg(0))
	if ours.command != "" && !cmd.HasParent() {
		return fmt.Errorf("%w; did you mean the command %q?", err, ours.command)
	}
	return fmt.Errorf("%w; see %s --help-all", err, cmd.CommandPath())
}

// similarFlags returns the flags whose values are easily given to this one by mistake.
func similarFlags(name string) []string {
	switch name {
	case "relax-pdb":
		return []string{"relax-pdbs"}
	case "relax-pdbs":
		return []string{"relax-pdb"}
	case "unmovable":
		return []string{"restart-vm", "stop-vm"}
	case "restart-vm", "stop-vm", "discard-vm":
		return []string{"unmovable"}
	case "output":
		return []string{"log-format"}
	case "log-format":
		return []string{"output"}
	case "cordon":
		return []string{"on-cordon"}
	case "on-cordon":
		return []string{"cordon"}
	case "max-failures", "max-shutdowns", "parallel":
		return []string{"max-unavailable"}
	case "timeout", "settle-timeout", "reboot-time":
		return []string{"until"}
	case "no-reboot":
		return []string{"reboot-time"}
	}
	return nil
}

// flagsThatTake returns "--NAME=VALUE" for each of the named flags that the command offers and that accepts the value.
func (a *app) flagsThatTake(cmd *cobra.Command, names []string, value string) []string {
	// To try a value is to set it, so it is tried on a copy of the command.
	copied, _, err := newApp(a.Process).newRoot().Find([]string{cmd.Name()})
	if err != nil {
		return nil
	}
	var flags []string
	for _, name := range names {
		f := copied.Flags().Lookup(name)
		if f == nil || f.Hidden {
			continue
		}
		if err := f.Value.Set(value); err != nil {
			continue
		}
		output, isOutput := f.Value.(outputFlag)
		if !isOutput || slices.Contains(output.offered, value) {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	return flags
}
