package dump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlBatch is a parsed piece of a YAML document.
type yamlBatch struct {
	node *yaml.Node // nil if the text was blank
	line int        // of the file, on which the text starts
	size int        // of the text
}

func parseYAML(text []byte, line int) (yamlBatch, error) {
	node, err := parseYAMLDocument(bytes.NewReader(text))
	if err == nil {
		return yamlBatch{node: node, line: line, size: len(text)}, nil
	}
	// The parser gives lines only as text, counted from the start of the batch.
	message, within := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if _, err := fmt.Sscanf(message, "line %d:", &within); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	if strings.Contains(message, "exceeded max depth") {
		return yamlBatch{}, atLine(line+within-1, errTooDeep())
	}
	return yamlBatch{}, atLine(line+within-1, fmt.Errorf("invalid YAML: %.200s", message))
}

// parseYAMLDocument differs from yaml.Unmarshal in that it does not ignore what
// follows the first document.
func parseYAMLDocument(r io.Reader) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(r); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case root != nil:
			return nil, fmt.Errorf("line %d: %s must be on a line of its own", doc.Line, yamlSeparator)
		}
		root = doc.Content[0]
	}
}

func hasAnchor(node *yaml.Node) bool {
	return node != nil && (node.Anchor != "" || slices.ContainsFunc(node.Content, hasAnchor))
}

// yamlDocument feeds the batches of one YAML document to a document.
type yamlDocument struct {
	*document
	keys map[string]bool // at the top level, over all batches
}

func newYAMLDocument(l *loader, line int) *yamlDocument {
	return &yamlDocument{document: l.newDocument(line, 0), keys: map[string]bool{}}
}

// resumeItems lets the next batch repeat the key "items".
func (d *yamlDocument) resumeItems() { delete(d.keys, itemsField) }

func (d *yamlDocument) add(batch yamlBatch) error {
	if batch.node == nil {
		return nil
	}
	c := newYAMLConverter(batch)
	if len(d.keys) == 0 && !d.hasItems {
		d.line = c.lineOf(batch.node)
	}
	if batch.node.Kind == yaml.SequenceNode {
		d.bareArray = true
		return d.addItems(c, batch.node)
	}
	if batch.node.Kind != yaml.MappingNode {
		return nil
	}
	members, err := c.members(batch.node, 0)
	if err != nil {
		return err
	}
	for _, m := range members {
		if err := d.addMember(c, m); err != nil {
			return err
		}
	}
	return nil
}

func (d *yamlDocument) addMember(c *yamlConverter, m yamlMember) error {
	if d.keys[m.key] {
		return atLine(c.lineOf(m.value), errDuplicateKey(m.key))
	}
	d.keys[m.key] = true
	if items := resolveAlias(m.value); m.key == itemsField && items.Kind == yaml.SequenceNode {
		d.hasItems = true
		return d.addItems(c, items)
	}
	field, err := c.convert(m.value)
	if err != nil {
		return err
	}
	return d.addField(m.key, field)
}

func (d *yamlDocument) addItems(c *yamlConverter, items *yaml.Node) error {
	for _, node := range items.Content {
		item, err := c.convert(node)
		if err != nil {
			return err
		}
		if err := d.addItem(item); err != nil {
			return err
		}
	}
	return nil
}
