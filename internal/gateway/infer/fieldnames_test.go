package infer

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// inspectSource visits the code, without tests, under folders of the module.
func inspectSource(t *testing.T, visit func(token.Position, ast.Node), folders ...string) {
	module := os.DirFS("../../..")
	files := token.NewFileSet()
	for _, folder := range folders {
		err := fs.WalkDir(module, folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(module, path)
			if err != nil {
				return err
			}
			file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				visit(files.Position(node.Pos()), node)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

// callee returns a call's function as it is written, such as infer.Invalid.
func callee(call *ast.CallExpr) string {
	switch f := call.Fun.(type) {
	case *ast.Ident:
		return f.Name
	case *ast.SelectorExpr:
		if on, ok := f.X.(*ast.Ident); ok {
			return on.Name + "." + f.Sel.Name
		}
	}
	return ""
}

func isLiteral(e ast.Expr) bool {
	if sum, ok := e.(*ast.BinaryExpr); ok {
		return isLiteral(sum.X) && isLiteral(sum.Y)
	}
	_, ok := e.(*ast.BasicLit)
	return ok
}

func TestNoFormatThatReachesTheLogIsComputed(t *testing.T) {
	formatAt := map[string]int{
		"Invalid": 1, "infer.Invalid": 1, "Errorf": 2, "infer.Errorf": 2, "malformed": 0,
		"redact.Errorf": 0, "redact.Sprintf": 0, "redact.As": 1, "redact.Statusf": 1,
	}
	calls := 0
	inspectSource(t, func(at token.Position, node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return
		}
		i, logged := formatAt[callee(call)]
		if !logged {
			return
		}
		calls++
		// A function that passes its own format on is in the table itself.
		name, isName := call.Args[i].(*ast.Ident)
		if passesOn := isName && name.Name == "format" && call.Ellipsis.IsValid(); !passesOn && !isLiteral(call.Args[i]) {
			t.Errorf("%s: the format is no literal", at)
		}
	}, "internal/gateway", "internal/node", "internal/cluster/share", "decode", "prefill")
	if calls < 100 {
		t.Errorf("found only %d calls", calls)
	}
}

func TestEveryFieldOfTheAPIsCanBeNamedInTheLog(t *testing.T) {
	missing := map[string]bool{}
	need := func(text string) {
		for _, name := range regexp.MustCompile(`[a-z_]{2,}`).FindAllString(strings.ToLower(text), -1) {
			if !fieldNames[name] {
				missing[name] = true
			}
		}
	}
	inspectSource(t, func(_ token.Position, node ast.Node) {
		switch node := node.(type) {
		case *ast.Field:
			if node.Tag != nil {
				tag, _ := strconv.Unquote(node.Tag.Value)
				name, _, _ := strings.Cut(reflect.StructTag(tag).Get("json"), ",")
				need(name)
			}
		case *ast.CallExpr:
			if !slices.Contains([]string{"infer.Invalid", "Invalid", "jsonin.Refuse", "Refuse", "jsonin.Integer", "Integer", "at.field"}, callee(node)) {
				return
			}
			for part := range ast.Preorder(node.Args[0]) {
				if literal, ok := part.(*ast.BasicLit); ok {
					need(literal.Value)
				}
			}
		}
	}, "internal/gateway/api", "internal/gateway/infer")
	for _, names := range [][]string{samplingExtras, reservedExtras, uncarriedExtras, gatewayExtras} {
		need(strings.Join(names, " "))
	}
	for _, table := range []map[string]takers{promptExtras, replyExtras} {
		need(strings.Join(slices.Collect(maps.Keys(table)), " "))
	}
	if len(missing) > 0 {
		t.Errorf("add these to fieldnames.txt: %s", strings.Join(slices.Sorted(maps.Keys(missing)), " "))
	}
}

func TestAPathIsLoggedUpToItsFirstUnknownName(t *testing.T) {
	for path, want := range map[string]string{
		"messages[3].content[0].type":       "messages[3].content[0].type",
		"Tools.function":                    "tools.function",
		"logit_bias.my secret":              "logit_bias.…",
		"metadata.password.name":            "metadata.…",
		"metadata.name[4111111111111111]":   "metadata.…",
		"hunter":                            "…",
		strings.Repeat("input.", 20) + "id": strings.Repeat("input.", 8) + "…",
	} {
		if got := safePath(path); string(got) != want {
			t.Errorf("%s gives %s, want %s", path, got, want)
		}
	}
}

func TestAnErrorsRedactedMessageHasOnlyWhatTheProgramWrote(t *testing.T) {
	node := redact.Errorf("%s is full at %d: %w", redact.Safe("decode-0"), 8, errors.New("zebra"))
	for want, err := range map[string]error{
		"prompt has … and … in …, not 7":       Invalid("prompt", "has %.3q and %d in %v, not %d", "zebra", int32(1234), []string{"zebra"}, 7),
		"decode-0 is full at 8: …":             fmt.Errorf("zebra: %w", node),
		"bad gateway at tools.…: broken":       &Error{Status: 502, Param: "tools.zebra", Code: "broken", Message: "zebra"},
		"no answer: connection refused":        redact.Errorf("no answer: %v", fmt.Errorf("zebra: %w", syscall.ECONNREFUSED)),
		"an error of type *errors.errorString": errors.New("zebra"),
	} {
		if got := AsError(err).Redacted(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
