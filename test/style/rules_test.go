package style_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"
)

// The message of each rule says how to keep it.
const (
	parallelAssignment = "parallel assignment: give each its own line"
	effectInIf         = "effect in an if header: do it on the line before, or declare its result with :="
	statementInSwitch  = "statement in a switch header: move it to the line before"
	// golangci-lint caches such a finding with the path of the checkout that it first saw. Once that is gone, it
	// cannot read the directive, and fails every other checkout.
	silencedLinter = "directive that silences a linter: change the code, or .golangci.yml"
)

// violation is a place where a rule is broken.
type violation struct {
	pos     token.Pos
	message string
}

// violations checks a file against every rule.
func violations(file *ast.File) []violation {
	var found []violation
	for node := range ast.Preorder(file) {
		if message := brokenRule(node); message != "" {
			found = append(found, violation{pos: node.Pos(), message: message})
		}
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if strings.HasPrefix(strings.TrimLeft(comment.Text, "/ "), "nolint") {
				found = append(found, violation{pos: comment.Pos(), message: silencedLinter})
			}
		}
	}
	return found
}

// brokenRule returns the message of the rule that a node breaks, or "".
func brokenRule(node ast.Node) string {
	switch node := node.(type) {
	case *ast.AssignStmt:
		if len(node.Rhs) > 1 && !isSwap(node) {
			return parallelAssignment
		}
	case *ast.IfStmt:
		if node.Init != nil && !isDeclaration(node.Init) {
			return effectInIf
		}
	case *ast.SwitchStmt:
		if node.Init != nil {
			return statementInSwitch
		}
	case *ast.TypeSwitchStmt:
		if node.Init != nil {
			return statementInSwitch
		}
	}
	return ""
}

// isSwap reports whether an assignment has the form a, b = b, a.
func isSwap(assignment *ast.AssignStmt) bool {
	left := assignment.Lhs
	right := assignment.Rhs
	if len(left) != 2 || len(right) != 2 {
		return false
	}
	same := func(a, b ast.Expr) bool { return types.ExprString(a) == types.ExprString(b) }
	return same(left[0], right[1]) && same(left[1], right[0])
}

func isDeclaration(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}

func TestRules(t *testing.T) {
	for _, test := range []struct {
		code string
		want []string
	}{
		{"a = 1", nil},
		{"a, b := f()", nil},
		{"a, b = b, a", nil},
		{"s[i], s[j] = s[j], s[i]", nil},
		{"a, b := 1, 2", []string{parallelAssignment}},
		{"a, b = b, a+b", []string{parallelAssignment}},
		{"a, b, c = b, a, c", []string{parallelAssignment}},
		{"s[i], s[j] = s[j], s[k]", []string{parallelAssignment}},
		{"for i, j := 0, 9; i < j; i++ {}", []string{parallelAssignment}},
		{"defer func() { a, b = 1, 2 }()", []string{parallelAssignment}},

		{"if a {}", nil},
		{"if err := f(); err != nil {}", nil},
		{"if v, ok := m[k]; ok {}", nil},
		{"if err = f(); err != nil {}", []string{effectInIf}},
		{"if n += 2; n > 9 {}", []string{effectInIf}},
		{"if n++; n > 9 {}", []string{effectInIf}},
		{"if f(); a {}", []string{effectInIf}},
		{"if c <- 1; a {}", []string{effectInIf}},
		{"if a {} else if f(); b {}", []string{effectInIf}},
		{"if a, b := 1, 2; a < b {}", []string{parallelAssignment}},
		{"if a, b = 1, 2; a < b {}", []string{effectInIf, parallelAssignment}},

		{"switch {}", nil},
		{"switch f() {}", nil},
		{"switch v := v.(type) {}", nil},
		{"switch v := f(); v {}", []string{statementInSwitch}},
		{"switch f(); {}", []string{statementInSwitch}},
		{"switch v := f(); v.(type) {}", []string{statementInSwitch}},

		{"f() // It cannot fail.", nil},
		{"f() //nolint:errcheck // It cannot fail.", []string{silencedLinter}},
	} {
		source := "package p\nfunc _() {\n" + test.code + "\n}"
		file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.ParseComments)
		if err != nil {
			t.Fatalf("%s: %v", test.code, err)
		}
		var got []string
		for _, v := range violations(file) {
			got = append(got, v.message)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.code, got, test.want)
		}
	}
}
