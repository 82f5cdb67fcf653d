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

func compileSchemas() (map[string]*jsonschema.Schema, error) {
	schemas := map[string]*jsonschema.Schema{}
	for kind, file := range map[string]string{report.Kind: "report", report.KindStatus: "status"} {
		var err error
		schemas[kind], err = jsonschema.NewCompiler().Compile("../../docs/" + file + ".schema.json")
		if err != nil {
			return nil, err
		}
	}
	return schemas, nil
}

// checkAnyReport holds output to the schema if it is a report or a status, in JSON or YAML.
func checkAnyReport(t *testing.T, command, output string) {
	t.Helper()
	var header metav1.TypeMeta
	err := yaml.Unmarshal([]byte(output), &header)
	if err != nil || suite.schemas[header.Kind] == nil {
		return
	}
	if err := validate(header.Kind, output); err != nil {
		t.Errorf("%s: %v", command, err)
	}
}

func validate(kind, text string) error {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	if err := suite.schemas[kind].Validate(document); err != nil {
		return fmt.Errorf("the report breaks its schema: %w", err)
	}
	return nil
}
