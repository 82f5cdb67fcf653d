package files

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"
)

// toJSON converts a node to JSON, for which the API types are made. sigs.k8s.io/yaml
// does the same, but puts no bound on what aliases expand to, and loses the lines.
func toJSON(node *yaml.Node) (value, error) {
	var tree any
	if err := node.Decode(&tree); err != nil {
		message := strings.TrimPrefix(err.Error(), "yaml: ")
		oneLine := strings.Join(strings.Fields(message), " ")
		return value{}, atLine(node.Line, fmt.Errorf("invalid YAML: %.200s", oneLine))
	}
	text, err := json.Marshal(tree, json.Deterministic(true))
	if err != nil {
		return value{}, atLine(node.Line, err)
	}
	return value{json: text, line: node.Line}, nil
}

// syntaxError gives an error of the parser's its line in the file. The library has the line only in
// its message, counted from the start of the text that it was given.
func syntaxError(err error, lineOffset int) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	lineInText := 1
	if _, err := fmt.Sscanf(message, "line %d:", &lineInText); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	return atLine(lineOffset+lineInText, fmt.Errorf("invalid YAML: %.200s", message))
}

// detachItems replaces with null the sequence that a mapping has under "items", and returns it, or nil.
func detachItems(mapping *yaml.Node) *yaml.Node {
	var items *yaml.Node
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		content := resolveAlias(mapping.Content[i+1])
		if key.Value == itemsField && content.Kind == yaml.SequenceNode {
			items = content
			mapping.Content[i+1] = &yaml.Node{}
		}
	}
	return items
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// checkAliases fails if a document's aliases would make it far larger than its text, or endless.
func checkAliases(root *yaml.Node, textSize int) error {
	if sizeLeftAfter(root, 0, maxAliasGrowth*textSize) >= 0 {
		return nil
	}
	err := fmt.Errorf("aliases expand too far: the limit is %d times the size of the text, and %d levels",
		maxAliasGrowth, maxDepth)
	return atLine(root.Line, err)
}

// sizeLeftAfter takes the size of a node, with its aliases expanded, from an allowance. It stops with
// a negative result as soon as that is used up, or the nodes are nested too deeply.
func sizeLeftAfter(node *yaml.Node, depth, allowance int) int {
	if depth >= maxDepth {
		return -1
	}
	node = resolveAlias(node)
	allowance -= 1 + len(node.Value)
	for _, child := range node.Content {
		if allowance < 0 {
			break
		}
		allowance = sizeLeftAfter(child, depth+1, allowance)
	}
	return allowance
}
