package dump

import (
	"errors"
	"fmt"
	"math"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// yamlConverter writes parsed YAML as JSON, for which the API types are made.
// sigs.k8s.io/yaml does the same, but puts no bound on the bytes that aliases
// expand to, and loses the lines.
type yamlConverter struct {
	firstLine int
	allowance int // bytes that the batch may yet expand to
	out       []byte
}

// yamlMember is a key of a mapping and its value.
type yamlMember struct {
	key   string
	value *yaml.Node
}

func newYAMLConverter(batch yamlBatch) *yamlConverter {
	return &yamlConverter{firstLine: batch.line, allowance: maxAliasGrowth * batch.size}
}

func (c *yamlConverter) lineOf(node *yaml.Node) int { return c.firstLine + node.Line - 1 }

// convert returns a node as JSON, which is valid until the next call.
func (c *yamlConverter) convert(node *yaml.Node) (value, error) {
	c.out = c.out[:0]
	err := c.write(node, 0)
	return value{json: c.out, line: c.lineOf(node)}, err
}

// visit resolves an alias and charges the node to the limits.
func (c *yamlConverter) visit(node *yaml.Node, depth int) (*yaml.Node, error) {
	target := resolveAlias(node)
	if c.allowance -= 1 + len(target.Value); c.allowance < 0 {
		return nil, atLine(c.lineOf(node), fmt.Errorf("aliases expand too far: the limit is %d times the size of the text", maxAliasGrowth))
	}
	if depth >= maxDepth {
		return nil, atLine(c.lineOf(node), errTooDeep())
	}
	return target, nil
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (c *yamlConverter) write(node *yaml.Node, depth int) error {
	node, err := c.visit(node, depth)
	switch {
	case err != nil:
		return err
	case node.Kind == yaml.MappingNode:
		return c.writeMapping(node, depth)
	case node.Kind == yaml.SequenceNode:
		return c.writeSequence(node, depth)
	}
	if err := c.writeScalar(node); err != nil {
		return atLine(c.lineOf(node), err)
	}
	return nil
}

func (c *yamlConverter) writeSequence(node *yaml.Node, depth int) error {
	c.out = append(c.out, '[')
	for i, item := range node.Content {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		if err := c.write(item, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, ']')
	return nil
}

func (c *yamlConverter) writeMapping(node *yaml.Node, depth int) error {
	members, err := c.members(node, depth)
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, m := range members {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		if c.out, err = jsontext.AppendQuote(c.out, m.key); err != nil {
			return atLine(c.lineOf(m.value), err)
		}
		c.out = append(c.out, ':')
		if err := c.write(m.value, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

// members lists a mapping's own members, then those that it merges in with "<<".
func (c *yamlConverter) members(mapping *yaml.Node, depth int) ([]yamlMember, error) {
	members := make([]yamlMember, 0, len(mapping.Content)/2)
	seen := map[string]bool{}
	var sources []*yaml.Node
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, err := c.visit(mapping.Content[i], depth)
		switch val := mapping.Content[i+1]; {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, atLine(c.lineOf(key), errors.New("a key must be a string"))
		case key.Tag == "!!merge" && val.Kind == yaml.SequenceNode:
			sources = append(sources, val.Content...)
		case key.Tag == "!!merge":
			sources = append(sources, val)
		case seen[key.Value]:
			return nil, atLine(c.lineOf(key), errDuplicateKey(key.Value))
		default:
			seen[key.Value] = true
			members = append(members, yamlMember{key: key.Value, value: val})
		}
	}
	for _, source := range sources {
		merged, err := c.mergedMembers(source, depth+1)
		if err != nil {
			return nil, err
		}
		for _, m := range merged {
			if !seen[m.key] {
				seen[m.key] = true
				members = append(members, m)
			}
		}
	}
	return members, nil
}

func (c *yamlConverter) mergedMembers(source *yaml.Node, depth int) ([]yamlMember, error) {
	mapping, err := c.visit(source, depth)
	if err != nil {
		return nil, err
	}
	if mapping.Kind != yaml.MappingNode {
		return nil, atLine(c.lineOf(source), errors.New("only a mapping can be merged"))
	}
	members, err := c.members(mapping, depth)
	c.allowance -= len(members) // each level of a chain of merges copies them
	return members, err
}

// writeScalar leaves timestamps as they were written, since a label may look like one.
func (c *yamlConverter) writeScalar(node *yaml.Node) (err error) {
	switch node.ShortTag() {
	case "!!null":
		c.out = append(c.out, "null"...)
		return nil
	case "!!bool", "!!int", "!!float":
		var scalar any
		if err := node.Decode(&scalar); err != nil {
			return err
		}
		if f, isFloat := scalar.(float64); !isFloat || !math.IsInf(f, 0) && !math.IsNaN(f) {
			text, err := json.Marshal(scalar)
			c.out = append(c.out, text...)
			return err
		}
	}
	c.out, err = jsontext.AppendQuote(c.out, node.Value)
	return err
}
