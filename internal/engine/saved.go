package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The limits of a saved report, which docs/scripting.md states.
const (
	maxReportBytes = 64 << 20
	// maxReportItems stops a file that is small as text and huge in memory, such as a long list of "{}".
	maxReportItems = 2_000_000
)

// ReadReport reads what -o json or -o yaml has printed. "-" stands for stdin.
func ReadReport(path string, stdin io.Reader) (*report.Report, error) {
	data, err := files.ReadText(path, stdin, maxReportBytes)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	jsonItems := bytes.Count(data, []byte(","))
	yamlItems := bytes.Count(data, []byte("- "))
	if jsonItems+yamlItems > maxReportItems {
		return nil, fmt.Errorf("%s is too large: the limit is %d fields and list items", path, maxReportItems)
	}
	const advice = "save one with -o json"
	r, err := decodeReport(data)
	switch {
	case r.Kind != "" && r.Kind != report.Kind:
		return nil, fmt.Errorf("%s is a %s, and no report of vmdrain's; %s", path, r.Kind, advice)
	case err != nil:
		return nil, fmt.Errorf("%s is no report of vmdrain's (%w); %s", path, err, advice)
	case r.Kind == "" || r.APIVersion != report.APIVersion || r.Result == "":
		return nil, fmt.Errorf("%s is no report of vmdrain's: it needs the apiVersion %s, the kind %s and a result; %s",
			path, report.APIVersion, report.Kind, advice)
	}
	eachWhy(r, func(why *report.Why) { why.Remedies = remedy.FromText(why.Remedy) })
	return r, nil
}

// decodeReport returns what it could read, even with an error. The YAML parser refuses some valid JSON, such as "\/".
func decodeReport(data []byte) (*report.Report, error) {
	r := &report.Report{}
	if json.Valid(data) {
		err := json.Unmarshal(data, r)
		return r, err
	}
	err := yaml.Unmarshal(data, r)
	return r, err
}
