package e2e

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const schemaFile = "../../docs/report.schema.json"

// checkAnyReport holds output to the schema if it is a report, in JSON or YAML.
func checkAnyReport(t *testing.T, command, output string) {
	t.Helper()
	var header metav1.TypeMeta
	if yaml.Unmarshal([]byte(output), &header) != nil || header.Kind != report.Kind {
		return
	}
	if err := validateReport(output); err != nil {
		t.Errorf("%s: %v", command, err)
	}
}

func validateReport(text string) error {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	if err := suite.schema.Validate(document); err != nil {
		return fmt.Errorf("the report breaks its schema: %w", err)
	}
	return nil
}
