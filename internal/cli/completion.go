package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
)

// completionTimeout keeps a dead cluster from freezing the shell.
const completionTimeout = 3 * time.Second

func (a *app) installCompletion(root *cobra.Command) {
	for _, cmd := range withSubcommands(root) {
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = a.completeNodes
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if words, found := completionsOf(f); found {
				complete := cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
				// It fails only for a flag that is unknown or has been registered, and this one is neither.
				_ = cmd.RegisterFlagCompletionFunc(f.Name, complete)
			}
		})
	}
}

// completionsOf returns the words to offer for a flag. If none are found, the shell offers files.
func completionsOf(f *pflag.Flag) (words []string, found bool) {
	switch value := f.Value.(type) {
	case *choice:
		return value.allowed, true
	case outputFlag:
		return value.offered, true
	case parsedValue:
		return value.suggestions, true
	}
	return nil, false
}

func (a *app) completeNodes(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names, err := a.nodeNames(ctx)
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name)
	}), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) nodeNames(ctx context.Context) ([]string, error) {
	config, err := a.restConfig()
	if err != nil {
		return nil, err
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	list, err := client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, node := range list.Items {
		names = append(names, node.Name)
	}
	return names, nil
}
