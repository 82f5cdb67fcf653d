package api_test

import (
	"bytes"
	"fmt"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// stub returns a package's exported declarations as Go source. apidiff's own record of a
// package is export data, which nobody can review and which ages with the compiler.
func stub(p *types.Package) []byte {
	imports := map[string]string{}
	qualifier := func(other *types.Package) string {
		if other == p {
			return ""
		}
		imports[other.Path()] = other.Name()
		return other.Name()
	}
	var body bytes.Buffer
	for _, name := range p.Scope().Names() {
		if o := p.Scope().Lookup(name); o.Exported() {
			declare(&body, o, qualifier)
		}
	}
	source := fmt.Appendf(nil, "package %s\n\n", p.Name())
	for _, path := range slices.Sorted(maps.Keys(imports)) {
		source = fmt.Appendf(source, "import %s %q\n", imports[path], path)
	}
	return fmt.Appendf(source, "\n%s", &body)
}

func declare(out *bytes.Buffer, o types.Object, qualifier types.Qualifier) {
	function := func(receiver string, f *types.Func) {
		fmt.Fprintf(out, "func %s%s%s { panic(0) }\n",
			receiver, f.Name(), strings.TrimPrefix(types.TypeString(f.Type(), qualifier), "func"))
	}
	switch o := o.(type) {
	case *types.Const:
		typ := types.TypeString(o.Type(), qualifier)
		if strings.HasPrefix(typ, "untyped ") {
			typ = ""
		}
		fmt.Fprintln(out, strings.TrimSpace("const "+o.Name()+" "+typ), "=", o.Val().ExactString())
	case *types.Func:
		function("", o)
	case *types.TypeName:
		fmt.Fprintln(out, "type", o.Name(), definition(o.Type().Underlying(), qualifier))
		named, _ := o.Type().(*types.Named)
		for method := range named.Methods() {
			if method.Exported() {
				function("("+types.TypeString(method.Signature().Recv().Type(), qualifier)+") ", method)
			}
		}
	default:
		fmt.Fprintln(out, types.ObjectString(o, qualifier))
	}
}

// definition keeps of a struct's unexported fields only whether they can be compared.
func definition(typ types.Type, qualifier types.Qualifier) string {
	fields, isStruct := typ.(*types.Struct)
	if !isStruct {
		return types.TypeString(typ, qualifier)
	}
	var lines strings.Builder
	for field := range fields.Fields() {
		switch {
		case !field.Exported():
			if !types.Comparable(field.Type()) {
				lines.WriteString("\t_ func()\n")
			}
		case isInternal(field.Type()):
			// The internal package may have changed since, so the record cannot import it.
			underlying := types.TypeString(field.Type().Underlying(), qualifier)
			fmt.Fprintf(&lines, "\t%s %s %s\n", field.Name(), underlying, internalTypeNote)
		case field.Embedded():
			fmt.Fprintf(&lines, "\t%s\n", types.TypeString(field.Type(), qualifier))
		default:
			fmt.Fprintf(&lines, "\t%s %s\n", field.Name(), types.TypeString(field.Type(), qualifier))
		}
	}
	return "struct {\n" + lines.String() + "}"
}

const internalTypeNote = "// Its type is internal."

func isInternal(typ types.Type) bool {
	named, ok := typ.(*types.Named)
	if !ok || named.Obj().Pkg() == nil {
		return false
	}
	return strings.Contains(named.Obj().Pkg().Path(), "/internal/")
}
