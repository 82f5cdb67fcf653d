package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

// JSON returns a value as indented JSON.
func JSON[T any](value T) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	// JSON allows DEL and the controls above it. A terminal obeys them, and YAML refuses them.
	const del, lastEscapable = 0x7f, 0xffff
	text := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		canBeEscaped := r >= del && r <= lastEscapable
		if canBeEscaped && !unicode.IsPrint(r) {
			text = fmt.Appendf(text, `\u%04x`, r)
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
	return text, nil
}

// YAML returns a value as YAML, with the field names of its JSON.
func YAML[T any](value T) ([]byte, error) {
	text, err := JSON(value)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(text)
}
