package codecheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

// moduleRoot is the repository's root, from this package's directory.
const moduleRoot = "../../.."

func TestNoIfOrSwitchHidesAStatement(t *testing.T) {
	files := token.NewFileSet()
	Check(t, filepath.WalkDir(moduleRoot, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, statement := range hiddenStatements(file) {
			t.Errorf("%s: give this statement a line of its own", files.Position(statement.Pos()))
		}
		return nil
	}))
}

func TestHiddenStatementsAreToldFromTestedValues(t *testing.T) {
	for header, want := range map[string]int{
		"if err := f(); err != nil":    0,
		"if n, err = f(); err != nil":  0,
		"if n := len(s); n > 0":        0,
		"switch n := f(); n":           0,
		"if c.a = r.a; c.b":            1,
		"if n = f(); n > 0":            1,
		"if n++; n > 0":                1,
		"if f(); ok":                   1,
		"if a := f(); b":               1,
		"if a, b := f(), g(); a && b":  1,
		"switch f(); n":                1,
		"if a {} else if b.c = d; b.c": 1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() {"+header+" {} }", 0)
		Check(t, err)
		if got := len(hiddenStatements(file)); got != want {
			t.Errorf("%s: found %d hidden statements, want %d", header, got, want)
		}
	}
}

func hiddenStatements(file *ast.File) (hidden []ast.Stmt) {
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.IfStmt:
			if node.Init != nil && !yieldsTestedValue(node.Init, node.Cond) {
				hidden = append(hidden, node.Init)
			}
		case *ast.SwitchStmt:
			var tested ast.Node = node.Body
			if node.Tag != nil {
				tested = node.Tag
			}
			if node.Init != nil && !yieldsTestedValue(node.Init, tested) {
				hidden = append(hidden, node.Init)
			}
		}
	}
	return hidden
}

// yieldsTestedValue reports whether a header's statement only gets the value that the header
// tests: a new variable, an error or an ok, from a single expression.
func yieldsTestedValue(statement ast.Stmt, tested ast.Node) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	if !ok || len(assignment.Rhs) > 1 {
		return false
	}
	for _, target := range assignment.Lhs {
		variable, ok := target.(*ast.Ident)
		if !ok || !mentions(tested, variable.Name) {
			continue
		}
		if assignment.Tok == token.DEFINE || variable.Name == "ok" || strings.HasSuffix(strings.ToLower(variable.Name), "err") {
			return true
		}
	}
	return false
}

func mentions(root ast.Node, name string) bool {
	for node := range ast.Preorder(root) {
		if identifier, ok := node.(*ast.Ident); ok && identifier.Name == name {
			return true
		}
	}
	return false
}
