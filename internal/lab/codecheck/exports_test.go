package codecheck

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

var (
	recordRelease = flag.String("record", "", "write testdata/exports-`RELEASE`.txt")
	recordFrom    = flag.String("from", moduleRoot, "the checkout that -record reads")
)

// Each release has a list of what its public packages export: names, fields and methods,
// with their types. All of that must still be there, though it may be an alias or a forwarder.
func TestEveryReleasedExportStillCompiles(t *testing.T) {
	if *recordRelease != "" {
		lines := describeExports(loadPublicPackages(t, *recordFrom), func(string) bool { return true })
		Check(t, os.WriteFile("testdata/exports-"+*recordRelease+".txt", []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
	lists, err := filepath.Glob("testdata/exports-*.txt")
	if err != nil || len(lists) == 0 {
		t.Fatalf("testdata has no list of exports: %v", err)
	}
	packages := loadPublicPackages(t, moduleRoot)
	for _, list := range lists {
		data, err := os.ReadFile(list)
		Check(t, err)
		released := strings.Split(strings.TrimSpace(string(data)), "\n")
		current := describeExports(packages, func(name string) bool { return slices.Contains(released, "type "+name) })
		for _, line := range released {
			if !slices.Contains(current, line) {
				t.Errorf("%s promises what is gone or has changed: %s", list, line)
			}
		}
	}
}

func loadPublicPackages(t *testing.T, dir string) (packages []*types.Package) {
	args := []string{"-trimpath", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, part := range parts {
		args = append(args, "./"+part)
	}
	archives := map[string]string{}
	for line := range strings.Lines(goList(t, dir, args...)) {
		importPath, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[importPath] = archive
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(importPath string) (io.ReadCloser, error) {
		return os.Open(archives[importPath])
	})
	for _, part := range parts {
		loaded, err := compiled.Import("rouse/" + part)
		Check(t, err)
		packages = append(packages, loaded)
	}
	return packages
}

// describeExports returns one sorted line for each thing that a program can use. A type is
// written as the public name that it had in the release, which wasReleased reports.
func describeExports(packages []*types.Package, wasReleased func(typeName string) bool) (lines []string) {
	var exported []types.Object
	names := publicNames{}
	for _, p := range packages {
		for _, name := range slices.DeleteFunc(p.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
			object := p.Scope().Lookup(name)
			exported = append(exported, object)
			if _, isType := object.(*types.TypeName); isType && wasReleased(p.Name()+"."+name) {
				names[types.Unalias(object.Type())] = p.Name() + "." + name
			}
		}
	}
	for _, object := range exported {
		name := object.Pkg().Name() + "." + object.Name()
		switch object := object.(type) {
		case *types.Const:
			lines = append(lines, fmt.Sprintf("const %s %s = %s", name, names.of(object.Type()), object.Val().ExactString()))
		case *types.Var:
			lines = append(lines, "var "+name+" "+names.of(object.Type()))
		case *types.Func:
			lines = append(lines, "func "+name+" "+names.of(object.Type()))
		case *types.TypeName:
			lines = append(lines, names.describeType(name, object.Type())...)
		}
	}
	slices.Sort(lines)
	return lines
}

type publicNames map[types.Type]string

func (names publicNames) describeType(name string, t types.Type) []string {
	lines := []string{"type " + name}
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, "field "+name+"."+field.Name()+" "+names.of(field.Type()))
			}
		}
	default: // an interface is one line, since a new method would break those that implement it
		lines = append(lines, "underlying "+name+" "+names.of(underlying))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, "method "+name+"."+method.Obj().Name()+" "+names.of(method.Type()))
		}
	}
	return lines
}

// of writes a type without the names of parameters. A type that only an internal package
// names is written as "internal": no program can spell it, so it is free to move.
func (names publicNames) of(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if name, public := names[t]; public {
			return name
		}
		if p := t.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), "rouse/") {
			return "internal"
		}
		return t.String()
	case *types.Pointer:
		return "*" + names.of(t.Elem())
	case *types.Slice:
		return "[]" + names.of(t.Elem())
	case *types.Map:
		return "map[" + names.of(t.Key()) + "]" + names.of(t.Elem())
	case *types.Signature:
		parameters := names.ofTuple(t.Params())
		if t.Variadic() {
			parameters += "..."
		}
		return "func(" + parameters + ") (" + names.ofTuple(t.Results()) + ")"
	case *types.Interface:
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+" "+names.of(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func (names publicNames) ofTuple(tuple *types.Tuple) string {
	var written []string
	for variable := range tuple.Variables() {
		written = append(written, names.of(variable.Type()))
	}
	return strings.Join(written, ", ")
}
