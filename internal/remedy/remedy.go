// Package remedy describes, as data, what a user can do about a problem. The code that finds a problem
// does not know the user's command line, so an Invocation turns each remedy into a command later.
package remedy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Remedy is one thing that a user can do: prose, and then either flags or commands, if any.
type Remedy struct {
	Prose string
	// Flags are to be added to the command line that met the blocker.
	Flags []string
	// Commands are to be run in order.
	Commands []Command
	// Verbatim is a line of a saved report, which has been worded already.
	Verbatim string `json:",omitempty"`
}

// Command is a program and its arguments, one word each.
type Command struct {
	Program Program
	Args    []string
}

// Program is a tool that talks to the cluster.
type Program string

// The programs that a remedy may name.
const (
	ProgramKubectl Program = "kubectl"
	ProgramVirtctl Program = "virtctl"
	ProgramVMDrain Program = "vmdrain"
)

// Advise returns a remedy that has only prose. Its methods add flags or commands.
func Advise(format string, args ...any) Remedy { return Remedy{Prose: fmt.Sprintf(format, args...)} }

// Kubectl returns a remedy that is only a kubectl command.
func Kubectl(args ...string) Remedy { return Remedy{}.Kubectl(args...) }

// Restore returns a remedy that is only a vmdrain restore command.
func Restore(args ...string) Remedy { return Remedy{}.Restore(args...) }

// KubectlDescribe returns a remedy that is a kubectl describe of an object in a namespace.
func KubectlDescribe(resource, namespace, name string) Remedy {
	return Kubectl("describe", resource, name, "-n", namespace)
}

// Kubectl adds a kubectl command.
func (r Remedy) Kubectl(args ...string) Remedy { return r.WithCommand(ProgramKubectl, args...) }

// Restore adds a vmdrain restore command.
func (r Remedy) Restore(args ...string) Remedy {
	return r.WithCommand(ProgramVMDrain, append([]string{"restore"}, args...)...)
}

// WithCommand adds a command.
func (r Remedy) WithCommand(program Program, args ...string) Remedy {
	r.Commands = append(slices.Clip(r.Commands), Command{Program: program, Args: args})
	return r
}

// WithFlags sets the flags.
func (r Remedy) WithFlags(flags ...string) Remedy {
	r.Flags = flags
	return r
}

// List returns a list of remedies, best first.
func List(remedies ...Remedy) report.Remedies { return Append("", remedies...) }

// FromText returns a list with one verbatim remedy for each line of a saved report's remedy.
func FromText(text string) report.Remedies {
	var remedies []Remedy
	for line := range strings.Lines(text) {
		remedies = append(remedies, Remedy{Verbatim: strings.TrimSpace(line)})
	}
	return List(remedies...)
}

// Append returns a list with more remedies at its end.
func Append(list report.Remedies, more ...Remedy) report.Remedies {
	if len(more) == 0 {
		return list
	}
	encoded, _ := json.Marshal(append(Decode(list), more...)) // Strings always marshal.
	return report.Remedies(encoded)
}

// Decode returns the remedies in a list.
func Decode(list report.Remedies) []Remedy {
	var remedies []Remedy
	if list != "" {
		_ = json.Unmarshal([]byte(list), &remedies) // Only Append writes it.
	}
	return remedies
}

// FirstFlags returns the flags of the first remedy in a list that has any.
func FirstFlags(list report.Remedies) []string {
	for _, r := range Decode(list) {
		if len(r.Flags) > 0 {
			return r.Flags
		}
	}
	return nil
}
