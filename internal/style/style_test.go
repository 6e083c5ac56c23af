// Package style holds the product's code to "one thing to a statement", where the syntax alone can tell.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var productFolders = []string{"adapters", "cmd", "events", "fsm", "internal", "projectors", "testharness"}

// testFolders hold code that only tests and benchmarks run.
var testFolders = []string{"bench", "kubetest", "realcluster", "simulation", "storetest", "testdata"}

func TestEachStatementDoesOneThing(t *testing.T) {
	files := token.NewFileSet()
	for _, path := range productFiles(t) {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if fault := faultOf(node); fault != "" {
				t.Errorf("%s: %s", files.Position(node.Pos()), fault)
			}
		}
	}
}

func TestTheFaultsAreRecognised(t *testing.T) {
	for statement, isFault := range map[string]bool{
		"if d.count = n; d.count > 0 {}":  true,
		"if d.count++; d.count > 0 {}":    true,
		"switch d.flush(); d.count {}":    true,
		"listen, off = asks(), vouched()": true,
		"if err := f(); err != nil {}":    false,
		"value, err = f()":                false,
		"for i, j := 0, n; i < j; i++ {}": true,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() {"+statement+"}", 0)
		if err != nil {
			t.Fatal(err)
		}
		found := slices.ContainsFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool { return faultOf(node) != "" })
		if found != isFault {
			t.Errorf("%s: found a fault: %t, want %t", statement, found, isFault)
		}
	}
}

func faultOf(node ast.Node) string {
	switch node := node.(type) {
	case *ast.IfStmt:
		return faultOfHeader(node.Init)
	case *ast.SwitchStmt:
		return faultOfHeader(node.Init)
	case *ast.AssignStmt:
		if len(node.Rhs) > 1 {
			return "this assigns several values at once; give each its own statement"
		}
	}
	return ""
}

func faultOfHeader(header ast.Stmt) string {
	assignment, assigns := header.(*ast.AssignStmt)
	if header == nil || assigns && assignment.Tok == token.DEFINE {
		return ""
	}
	return "this header hides a change of state; give that its own statement"
}

func productFiles(t *testing.T) (paths []string) {
	for _, folder := range productFolders {
		err := filepath.WalkDir(filepath.Join("..", "..", folder), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case slices.Contains(testFolders, entry.Name()):
				return filepath.SkipDir
			case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
				paths = append(paths, path)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return paths
}
