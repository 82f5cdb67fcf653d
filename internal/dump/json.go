package dump

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// readJSON reads a stream of JSON documents. A document separator hands the
// rest over to YAML, of which JSON is a part.
func (l *loader) readJSON(r io.Reader) error {
	s := newJSONStream(r, 1, l.limits)
	for {
		s.mark()
		if s.decoder.PeekKind() == '0' && s.atSeparator() {
			line := s.lineAt(s.decoder.InputOffset())
			return l.readYAML(io.MultiReader(bytes.NewReader(s.decoder.UnreadBuffer()), r), line)
		}
		doc, err := l.readJSONDocument(s, 0)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := doc.commit(); err != nil {
			return err
		}
	}
}

// readJSONDocument reads the next top-level value, or returns io.EOF.
func (l *loader) readJSONDocument(s *jsonStream, depth int) (*document, error) {
	kind := s.decoder.PeekKind()
	if kind != '{' && kind != '[' {
		// A scalar is no object, but may be where the stream ends or breaks.
		scalar, err := s.value()
		return l.newDocument(scalar.line, depth), err
	}
	doc := l.newDocument(s.nextLine(), depth)
	if kind == '[' {
		doc.bareArray = true
		return doc, s.each(func() error { return readJSONItem(s, doc) })
	}
	return doc, s.each(func() error {
		s.mark()
		token, err := s.decoder.ReadToken()
		if err != nil {
			return s.locate(err)
		}
		name := token.String()
		if name == itemsField && s.decoder.PeekKind() == '[' {
			doc.hasItems = true
			return s.each(func() error { return readJSONItem(s, doc) })
		}
		field, err := s.value()
		if err != nil {
			return err
		}
		return doc.addField(name, field)
	})
}

func readJSONItem(s *jsonStream, doc *document) error {
	item, err := s.value()
	if err != nil {
		return err
	}
	return doc.addItem(item)
}

// jsonStream is a JSON decoder that knows its line and bounds its values.
type jsonStream struct {
	decoder *jsontext.Decoder
	source  io.Reader
	limits  limits

	read     int64 // bytes handed to the decoder
	line     int   // of the last of them
	markedAt int64 // where the value being read began
}

func newJSONStream(r io.Reader, line int, lim limits) *jsonStream {
	s := &jsonStream{source: r, line: line, limits: lim}
	s.decoder = jsontext.NewDecoder(s)
	return s
}

// Read feeds the decoder, which holds a whole value in memory.
func (s *jsonStream) Read(p []byte) (int, error) {
	if s.read-s.markedAt > s.limits.objectBytes {
		return 0, s.limits.errObjectBytes()
	}
	n, err := s.source.Read(p[:min(len(p), readSize)])
	s.read += int64(n)
	s.line += bytes.Count(p[:n], []byte{'\n'})
	return n, err
}

func (s *jsonStream) mark() { s.markedAt = s.decoder.InputOffset() }

// value returns the next value, which is valid until the next read.
func (s *jsonStream) value() (value, error) {
	s.mark()
	raw, err := s.decoder.ReadValue()
	if err != nil {
		return value{}, s.locate(err)
	}
	return value{json: raw, line: s.lineAt(s.decoder.InputOffset()) - bytes.Count(raw, []byte{'\n'})}, nil
}

// each calls read for every member of the object or array that comes next.
func (s *jsonStream) each(read func() error) error {
	if _, err := s.decoder.ReadToken(); err != nil {
		return s.locate(err)
	}
	for {
		s.mark()
		// After an error the kind is zero, and reading the token reports it.
		if kind := s.decoder.PeekKind(); kind == '}' || kind == ']' || kind == 0 {
			_, err := s.decoder.ReadToken()
			return s.locate(err)
		}
		if err := read(); err != nil {
			return err
		}
	}
}

// peeked returns the input from the token that was peeked at.
func (s *jsonStream) peeked() []byte { return bytes.TrimLeft(s.decoder.UnreadBuffer(), " \t\r\n") }

func (s *jsonStream) atSeparator() bool {
	next := s.peeked()
	return bytes.HasPrefix([]byte(yamlSeparator), next[:min(len(next), len(yamlSeparator))])
}

func (s *jsonStream) nextLine() int { return s.line - bytes.Count(s.peeked(), []byte{'\n'}) }

// lineAt returns the line of an offset that the decoder has yet to pass.
func (s *jsonStream) lineAt(offset int64) int {
	unread := s.decoder.UnreadBuffer()
	skip := min(max(offset-s.decoder.InputOffset(), 0), int64(len(unread)))
	return s.line - bytes.Count(unread[skip:], []byte{'\n'})
}

// locate adds the place to an error of the decoder's.
func (s *jsonStream) locate(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("line %d, offset %d: the file is cut short: %w", s.line, s.read, io.ErrUnexpectedEOF)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		cause := syntax.Err
		if errors.Is(cause, jsontext.ErrDuplicateName) {
			cause = errDuplicateKey(syntax.JSONPointer.LastToken())
		} else if depthOf(syntax.JSONPointer) >= maxDepth {
			cause = errTooDeep()
		}
		return fmt.Errorf("line %d, offset %d: %w", s.lineAt(syntax.ByteOffset), syntax.ByteOffset, cause)
	}
	if cause := errors.Unwrap(err); cause != nil {
		err = cause // the source's own error, without the decoder's preamble
	}
	return atLine(s.lineAt(s.markedAt), err)
}

func depthOf(pointer jsontext.Pointer) int { return bytes.Count([]byte(pointer), []byte{'/'}) }
