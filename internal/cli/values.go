package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func newChoice(value string, allowed ...string) choice { return choice{value: value, allowed: allowed} }

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return mustBeOneOf(c.allowed)
	}
	c.value = value
	return nil
}

func mustBeOneOf(words []string) error {
	return fmt.Errorf("must be one of %s", strings.Join(words, ", "))
}

// parsedValue is a flag that checks and stores each of its values as it comes.
type parsedValue struct {
	set func(string) error
	// suggestions are offered for completion.
	suggestions []string
}

func (p parsedValue) String() string         { return "" }
func (p parsedValue) Type() string           { return "string" }
func (p parsedValue) Set(value string) error { return p.set(value) }

func isBlank(value string) bool { return strings.TrimSpace(value) == "" }

// fileName is a flag that refuses a blank name. A script's unset variable must not turn a safeguard off, or choose
// another cluster.
type fileName struct{ pflag.Value }

func (f fileName) Set(value string) error {
	if isBlank(value) {
		return errors.New("must name a file")
	}
	return f.Value.Set(value)
}

// refuseBlankFiles makes a fileName of each of some flags.
func refuseBlankFiles(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		f := flags.Lookup(name)
		f.Value = fileName{f.Value}
	}
}

// selectorInto treats a blank selector as none, as kubectl does.
func selectorInto(target *labels.Selector) parsedValue {
	return parsedValue{set: func(value string) error {
		if isBlank(value) {
			*target = nil
			return nil
		}
		return requiredSelectorInto(target).set(value)
	}}
}

// requiredSelectorInto refuses a blank selector, which would lift the limit that its flag is there to set.
func requiredSelectorInto(target *labels.Selector) parsedValue {
	return parsedValue{set: func(value string) error {
		if isBlank(value) {
			return errors.New("must be a label selector, such as zone=west")
		}
		selector, err := labels.Parse(value)
		*target = selector
		return err
	}}
}

func namesInto(target *[]types.NamespacedName) parsedValue {
	return parsedValue{set: func(value string) error {
		for item := range strings.SplitSeq(value, ",") {
			namespace, name, _ := strings.Cut(item, "/")
			hasBothParts := namespace != "" && name != ""
			if !hasBothParts || strings.Contains(name, "/") {
				return errors.New("must be NAMESPACE/NAME")
			}
			*target = append(*target, types.NamespacedName{Namespace: namespace, Name: name})
		}
		return nil
	}}
}

func wordsInto(target *[]string) parsedValue {
	return parsedValue{set: func(value string) error {
		for word := range strings.SplitSeq(value, ",") {
			word = strings.TrimSpace(word)
			if word == "" || strings.Contains(word, "/") {
				return errors.New("must be names or patterns, with commas between them")
			}
			*target = append(*target, word)
		}
		return nil
	}}
}

func countInto(target **int) parsedValue {
	return parsedValue{set: func(value string) error {
		count, err := strconv.Atoi(value)
		if err != nil || count < 0 {
			return errors.New("must be a whole number, 0 or more")
		}
		*target = &count
		return nil
	}}
}

// failoverInto takes a value that reads as a number for one, although that could be a label too.
func failoverInto(nodes *int, label *string) parsedValue {
	return parsedValue{suggestions: []string{"1", corev1.LabelTopologyZone}, set: func(value string) error {
		count, err := strconv.Atoi(value)
		isCount := !errors.Is(err, strconv.ErrSyntax)
		switch {
		case isCount && count < 1:
			return errors.New("must be 1 or more; without the flag, no margin is kept")
		case isCount:
			*nodes = count
			*label = ""
		case len(validation.IsQualifiedName(value)) > 0:
			return errors.New("must be a number of nodes, or the key of a label such as " + corev1.LabelTopologyZone)
		default:
			*nodes = 0
			*label = value
		}
		return nil
	}}
}

func unmovableInto(restart, stop *bool) parsedValue {
	return parsedValue{suggestions: []string{"restart", "stop", "restart,stop"}, set: func(value string) error {
		for word := range strings.SplitSeq(value, ",") {
			switch word {
			case "restart":
				*restart = true
			case "stop":
				*stop = true
			default:
				return errors.New("must be restart, stop or restart,stop")
			}
		}
		return nil
	}}
}

func taintInto(target **corev1.Taint) parsedValue {
	return parsedValue{set: func(text string) error {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taint := &corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
		if err := plan.CheckTaint(taint); err != nil {
			return err
		}
		if *target != nil {
			return errors.New("only one taint can be given")
		}
		*target = taint
		return nil
	}}
}

func commandInto(target *command.Command) parsedValue {
	return parsedValue{set: func(value string) error {
		words, err := command.Parse(value)
		if err != nil {
			return err
		}
		if len(words) == 0 || isBlank(words[0]) {
			return errors.New("must be a command")
		}
		*target = words
		return nil
	}}
}
