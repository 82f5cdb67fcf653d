package e2e

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestSchemaMatchesTheGoTypes(t *testing.T) {
	compareWithSchema(t, "report", reflect.TypeFor[report.Report](), suite.schemas[report.Kind])
	compareWithSchema(t, "status", reflect.TypeFor[report.Status](), suite.schemas[report.KindStatus])
}

// compareWithSchema checks that both have the same fields, and that the schema
// requires exactly those that are always written.
func compareWithSchema(t *testing.T, path string, goType reflect.Type, schema *jsonschema.Schema) {
	t.Helper()
	if goType.Kind() == reflect.Slice {
		if schema.Items2020 == nil {
			t.Fatalf("%s is no array in the schema", path)
		}
		compareWithSchema(t, path+"[]", goType.Elem(), schema.Items2020)
	}
	if goType.Kind() != reflect.Struct || goType == reflect.TypeFor[time.Time]() {
		return
	}
	properties := map[string]*jsonschema.Schema{}
	var required []string
	for ; schema != nil; schema = schema.Ref {
		maps.Copy(properties, schema.Properties)
		required = append(required, schema.Required...)
	}
	for _, field := range reflect.VisibleFields(goType) {
		if field.Anonymous || field.Tag.Get("json") == "-" {
			continue
		}
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if properties[name] == nil {
			t.Errorf("%s.%s is not in the schema", path, name)
			continue
		}
		if always := options == ""; always != slices.Contains(required, name) {
			t.Errorf("%s.%s: the schema must require it if, and only if, it is always written", path, name)
		}
		compareWithSchema(t, path+"."+name, field.Type, properties[name])
		delete(properties, name)
	}
	for name := range properties {
		t.Errorf("%s.%s is only in the schema", path, name)
	}
}

func TestSchemaIsOpenOnlyToAdditions(t *testing.T) {
	const sample = `{apiVersion: vmdrain.io/v1, kind: Report, dryRun: true, result: drainable, warnings: [], nodes: [
  {name: n1, result: drainable, warnings: [], vms: [], budgets: [], pods: [
    {namespace: default, name: web, action: evict, reason: Managed, message: "", remedy: ""}]}]}`
	for _, test := range []struct {
		name, old, new string
		valid          bool
	}{
		{"an added field", "name: web", "name: web, weight: 3", true},
		{"an added reason", "Managed", "Unforeseen", true},
		{"an unknown result", "result: drainable", "result: fine", false},
		{"an unknown action", "evict", "migrate", false},
		{"a missing field", "reason: Managed,", "", false},
		{"null for a list", "vms: []", "vms: null", false},
	} {
		if err := validate(report.Kind, strings.Replace(sample, test.old, test.new, 1)); (err == nil) != test.valid {
			t.Errorf("%s: got %v, want valid=%v", test.name, err, test.valid)
		}
	}
}
