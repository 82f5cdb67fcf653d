// Package remedy holds the ways out of a blocker as data. Whoever finds a blocker
// does not know the user's command line: only an Invocation turns a way into a command.
package remedy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Way is one way out: prose, and then either flags or commands, if any.
type Way struct {
	Prose string
	// Flags are to be added to the command line that met the blocker.
	Flags []string
	// Commands are to be run in turn.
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

// Say begins a way with prose.
func Say(format string, args ...any) Way { return Way{Prose: fmt.Sprintf(format, args...)} }

// Kubectl is a way that needs no words.
func Kubectl(args ...string) Way { return Way{}.Kubectl(args...) }

// Restore is a way that needs no words.
func Restore(args ...string) Way { return Way{}.Restore(args...) }

// Describe is the way to learn more of an object in a namespace.
func Describe(resource, namespace, name string) Way {
	return Kubectl("describe", resource, name, "-n", namespace)
}

// Kubectl adds a kubectl command.
func (w Way) Kubectl(args ...string) Way { return w.Run(ProgramKubectl, args...) }

// Restore adds a vmdrain restore command.
func (w Way) Restore(args ...string) Way {
	return w.Run(ProgramVMDrain, append([]string{"restore"}, args...)...)
}

// Run adds a command.
func (w Way) Run(program Program, args ...string) Way {
	w.Commands = append(slices.Clip(w.Commands), Command{Program: program, Args: args})
	return w
}

// With sets the flags.
func (w Way) With(flags ...string) Way {
	w.Flags = flags
	return w
}

// List is some ways, best first. It holds them encoded, because the public types
// that carry it must stay comparable with ==. The zero value is empty.
type List struct{ encoded string }

// Of returns a list of ways.
func Of(ways ...Way) List { return List{}.And(ways...) }

// Worded returns the list that a saved report's remedy was made from, as far as that can be known.
func Worded(text string) (l List) {
	for line := range strings.Lines(text) {
		l = l.And(Way{Verbatim: strings.TrimSpace(line)})
	}
	return l
}

// And returns the list with more ways at its end.
func (l List) And(ways ...Way) List {
	if len(ways) == 0 {
		return l
	}
	encoded, _ := json.Marshal(append(l.All(), ways...)) // Strings always marshal.
	return List{encoded: string(encoded)}
}

// All returns the ways.
func (l List) All() []Way {
	var ways []Way
	if !l.Empty() {
		_ = json.Unmarshal([]byte(l.encoded), &ways) // Only And writes it.
	}
	return ways
}

// Empty reports whether there is no way.
func (l List) Empty() bool { return l.encoded == "" }

// Equal lets go-cmp compare lists.
func (l List) Equal(other List) bool { return l == other }

// Flags returns those of the first way that has any.
func (l List) Flags() []string {
	for _, way := range l.All() {
		if len(way.Flags) > 0 {
			return way.Flags
		}
	}
	return nil
}
