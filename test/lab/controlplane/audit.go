package controlplane

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	auditPolicyFile = "audit-policy.yaml"
	auditLogFile    = "audit.log"

	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [` + AdminUser + `, "system:apiserver"]
- level: Metadata
`
)

// A Request is one request that the API server got from a user other than AdminUser.
type Request struct {
	Time time.Time
	User string
	// Verb is the Kubernetes verb, such as list, watch or patch.
	Verb string
	URI  string
	// Resource includes any subresource, as in pods/eviction. It is empty for discovery.
	Resource        string
	Namespace, Name string
	Code            int
}

// IsWrite reports whether the request tried to change something. Access
// reviews, and dry runs that say so in their URI, do not.
func (r Request) IsWrite() bool {
	switch r.Resource {
	case "selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews":
		return false
	}
	if uri, err := url.ParseRequestURI(r.URI); err == nil && uri.Query().Has("dryRun") {
		return false
	}
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

func (r Request) String() string { return fmt.Sprintf("%s %s: %d", r.Verb, r.URI, r.Code) }

// An AuditMark is a position in the audit log. Zero is its beginning.
type AuditMark int64

// MarkAudit returns the present end of the audit log.
func (p *Plane) MarkAudit() (AuditMark, error) {
	info, err := os.Stat(p.path(auditLogFile))
	if err != nil {
		return 0, err
	}
	return AuditMark(info.Size()), nil
}

// Requests returns the requests logged since a mark, in the order of their arrival.
func (p *Plane) Requests(since AuditMark) ([]Request, error) {
	log, err := os.Open(p.path(auditLogFile))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	lines, err := linesFrom(log, since)
	if err != nil {
		return nil, err
	}
	var requests []Request
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			slices.SortStableFunc(requests, func(a, b Request) int { return a.Time.Compare(b.Time) })
			return requests, nil
		}
		if err != nil {
			return nil, err
		}
		var event auditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		// A watch is logged when it starts and again when it ends.
		if event.Verb != "watch" || event.Stage == "ResponseStarted" {
			requests = append(requests, event.request())
		}
	}
}

// linesFrom returns a reader at the first line that begins at a mark or after it. A mark that was taken
// while the API server was writing is in the middle of a line.
func linesFrom(log *os.File, mark AuditMark) (*bufio.Reader, error) {
	if mark == 0 {
		return bufio.NewReader(log), nil
	}
	if _, err := log.Seek(int64(mark)-1, io.SeekStart); err != nil {
		return nil, err
	}
	lines := bufio.NewReader(log)
	_, err := lines.ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		return bufio.NewReader(strings.NewReader("")), nil // That line is still being written.
	}
	return lines, err
}

// auditEvent is the part of an audit.k8s.io/v1 Event that Request needs.
type auditEvent struct {
	Stage      string    `json:"stage"`
	Verb       string    `json:"verb"`
	RequestURI string    `json:"requestURI"`
	Received   time.Time `json:"requestReceivedTimestamp"`
	User       struct {
		Username string `json:"username"`
	} `json:"user"`
	ObjectRef struct {
		Resource    string `json:"resource"`
		Subresource string `json:"subresource"`
		Namespace   string `json:"namespace"`
		Name        string `json:"name"`
	} `json:"objectRef"`
	ResponseStatus struct {
		Code int `json:"code"`
	} `json:"responseStatus"`
}

func (e *auditEvent) request() Request {
	return Request{
		Time:      e.Received,
		User:      e.User.Username,
		Verb:      e.Verb,
		URI:       e.RequestURI,
		Resource:  path.Join(e.ObjectRef.Resource, e.ObjectRef.Subresource),
		Namespace: e.ObjectRef.Namespace,
		Name:      e.ObjectRef.Name,
		Code:      e.ResponseStatus.Code,
	}
}

func (p *Plane) writeAuditPolicy() error {
	return errors.Join(
		os.WriteFile(p.path(auditPolicyFile), []byte(auditPolicy), 0o600),
		os.WriteFile(p.path(auditLogFile), nil, 0o600),
	)
}
