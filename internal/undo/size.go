package undo

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// All the annotations of a node may take 256 KiB together, and it can have four records. Their lists of VMs, pods and
// budgets are bounded by the pods that one node runs, and fit once they are packed. Whatever else could grow is cut.
const (
	// maxPlainBytes is the size above which a record is packed.
	maxPlainBytes = 16 << 10
	// maxUnpackedBytes bounds the reading of a packed record.
	maxUnpackedBytes = 8 << 20
	// maxListBytes is for a list that grows with the whole cluster.
	maxListBytes = 24 << 10
	// maxRollBytes is the size above which a roll's record loses some of its history.
	maxRollBytes = 64 << 10
	// maxReasonBytes is for the user's --reason.
	maxReasonBytes = 2 << 10
)

// packed is a large record of a node. Its header stays plain, so that every release can tell its version.
type packed struct {
	Header
	Gzip []byte `json:"gzip"`
}

// writeOnNode stores a record in one of a node's annotations, and compresses it if it is large.
func writeOnNode(node *corev1.Node, annotation string, r record) {
	text := encode(r)
	if len(text) > maxPlainBytes {
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, _ = io.WriteString(zipper, text) // A buffer takes anything.
		_ = zipper.Close()
		text = encode(packed{Header: For(node.Name), Gzip: zipped.Bytes()})
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, text)
}

// unpack returns the JSON of a record. Only that of a node may be compressed.
func unpack(o metav1.Object, text string) (io.Reader, error) {
	if _, isNode := o.(*corev1.Node); !isNode {
		return strings.NewReader(text), nil
	}
	var envelope packed
	if err := json.Unmarshal([]byte(text), &envelope); err != nil {
		return nil, err
	}
	if envelope.Gzip == nil {
		return strings.NewReader(text), nil
	}
	unzipper, err := gzip.NewReader(bytes.NewReader(envelope.Gzip))
	if err != nil {
		return nil, err
	}
	// The checksum is tested only at the end, which a decoder would not reach.
	content, err := io.ReadAll(io.LimitReader(unzipper, maxUnpackedBytes))
	return bytes.NewReader(content), err
}

// firstThatFit returns as many of the names, from the first, as fit into maxListBytes of JSON.
func firstThatFit(names []string) []string {
	size := 0
	for i, name := range names {
		size += len(name) + len(`"",`)
		if size > maxListBytes {
			return names[:i]
		}
	}
	return names
}

// shortened cuts a reason to maxReasonBytes.
func shortened(reason string) string {
	if len(reason) <= maxReasonBytes {
		return reason
	}
	return strings.ToValidUTF8(reason[:maxReasonBytes], "")
}
