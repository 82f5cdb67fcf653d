package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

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
		return fmt.Errorf("must be one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// parsed is a flag that checks and stores each of its values as it comes.
type parsed struct {
	set func(string) error
	// suggestions are offered for completion.
	suggestions []string
	// files is set if names of files are offered instead.
	files bool
}

func (p parsed) String() string         { return "" }
func (p parsed) Type() string           { return "string" }
func (p parsed) Set(value string) error { return p.set(value) }

// selectorInto treats an empty selector as none, as kubectl does.
func selectorInto(target *labels.Selector) parsed {
	return parsed{set: func(value string) (err error) {
		*target = nil
		if strings.TrimSpace(value) != "" {
			*target, err = labels.Parse(value)
		}
		return err
	}}
}

func namesInto(target *[]types.NamespacedName) parsed {
	return parsed{set: func(value string) error {
		for item := range strings.SplitSeq(value, ",") {
			namespace, name, _ := strings.Cut(item, "/")
			if namespace == "" || name == "" || strings.Contains(name, "/") {
				return errors.New("must be NAMESPACE/NAME")
			}
			*target = append(*target, types.NamespacedName{Namespace: namespace, Name: name})
		}
		return nil
	}}
}

func wordsInto(target *[]string) parsed {
	return parsed{set: func(value string) error {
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

func countInto(target **int) parsed {
	return parsed{set: func(value string) error {
		count, err := strconv.Atoi(value)
		if err != nil || count < 0 {
			return errors.New("must be a whole number, 0 or more")
		}
		*target = &count
		return nil
	}}
}

// pathInto refuses an empty name: a script's unset variable must not turn a safeguard off.
func pathInto(target *string) parsed {
	return parsed{files: true, set: func(value string) error {
		*target = value
		if value == "" {
			return errors.New("must name a file")
		}
		return nil
	}}
}

func unmovableInto(restart, stop *bool) parsed {
	return parsed{suggestions: []string{"restart", "stop", "restart,stop"}, set: func(value string) error {
		for word := range strings.SplitSeq(value, ",") {
			if word != "restart" && word != "stop" {
				return errors.New("must be restart, stop or restart,stop")
			}
			*restart = *restart || word == "restart"
			*stop = *stop || word == "stop"
		}
		return nil
	}}
}

func taintInto(target **corev1.Taint) parsed {
	return parsed{set: func(text string) error {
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
