package engine

import (
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ReadReport reads what -o json or -o yaml has printed. "-" stands for stdin.
func ReadReport(path string, stdin io.Reader) (*report.Report, error) {
	data, err := files.ReadText(path, stdin)
	if err != nil {
		return nil, err
	}
	const advice = "save one with -o json"
	var r report.Report
	switch err := yaml.Unmarshal(data, &r); {
	case strings.TrimSpace(string(data)) == "":
		return nil, fmt.Errorf("%s is empty", path)
	case r.Kind != "" && r.Kind != report.Kind:
		return nil, fmt.Errorf("%s is a %s, and no report of vmdrain's; %s", path, r.Kind, advice)
	case err != nil:
		return nil, fmt.Errorf("%s is no report of vmdrain's (%w); %s", path, err, advice)
	case r.Kind == "" || r.APIVersion != report.APIVersion || r.Result == "":
		return nil, fmt.Errorf("%s is no report of vmdrain's: it needs the apiVersion %s, the kind %s and a result; %s", path, report.APIVersion, report.Kind, advice)
	}
	eachWhy(&r, func(why *report.Why) { why.Ways = remedy.Worded(why.Remedy) })
	return &r, nil
}
