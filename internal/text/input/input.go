// Package input reads the small files that people write: settings, users, rules and secrets.
package input

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Standard is the path that means standard input or output.
const Standard = "-"

const maxBytes = 1 << 20

// Open opens a file to read, or standard input.
func Open(path string) (io.ReadCloser, error) {
	if path == Standard {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(path)
}

// Read returns a file of at most 1 MiB.
func Read(path string) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB, which is the limit", path)
	}
	return text, err
}

// Secret returns a file's one value, without the marks and spaces that an editor puts around it.
func Secret(path string) (string, error) {
	text, err := Read(path)
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), err
}

// Document returns the top of a YAML file's one document, or nil if it is empty. A scalar's Value is its text as typed.
func Document(text []byte) (top *yaml.Node, _ error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	lines := lineBreak.Split(string(text), -1)
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			if err := refuseLostText(top, lines); err != nil {
				return nil, err
			}
			return top, nil
		case err != nil:
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		case isBlank(document.Content[0]): // a file may end with ---
		case top != nil:
			return nil, fmt.Errorf("line %d: a second document begins, and the file may hold only one", document.Line)
		default:
			top = document.Content[0]
		}
	}
}

var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// refuseLostText finds a value whose first word YAML has taken for a tag or an anchor. To drop "! " would invert a selector or a hook.
func refuseLostText(top *yaml.Node, lines []string) error {
	nodes := []*yaml.Node{}
	if top != nil {
		nodes = append(nodes, top)
	}
	aliased := map[*yaml.Node]bool{}
	for i := 0; i < len(nodes); i++ {
		nodes = append(nodes, nodes[i].Content...)
		aliased[nodes[i].Alias] = true
	}
	for _, node := range nodes {
		if node.Kind != yaml.ScalarNode {
			continue
		}
		if node.Anchor != "" && !aliased[node] {
			return fmt.Errorf("line %d: text that begins with & needs quotes", node.Line)
		}
		saysItIsText := node.Style&yaml.TaggedStyle != 0 && node.Tag == "!!str"
		if beginsWithMark(node, lines) && !saysItIsText {
			return fmt.Errorf("line %d: text that begins with ! needs quotes", node.Line)
		}
	}
	return nil
}

func beginsWithMark(node *yaml.Node, lines []string) bool {
	if node.Line > len(lines) || !strings.Contains(lines[node.Line-1], "!") {
		return false
	}
	column := 0
	for _, character := range lines[node.Line-1] {
		column++
		if column == node.Column {
			return character == '!'
		}
	}
	return false
}

func isBlank(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Value == "" }

// Field is one entry of a mapping.
type Field struct {
	Key   string
	Line  int
	Value *yaml.Node
}

// Fields returns a mapping's entries in the order of their lines, with those that it merges.
func Fields(node *yaml.Node) (fields []Field, _ error) {
	node = resolved(node)
	if node.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected keys with values", node.Line)
	}
	var values map[string]yaml.Node
	if err := node.Decode(&values); err != nil {
		return nil, errors.New(strings.TrimSpace(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:")))
	}
	for key, value := range values {
		field := Field{key, value.Line, resolved(&value)}
		for i := 0; i < len(node.Content); i += 2 {
			if node.Content[i].Value == key {
				field.Line = node.Content[i].Line
			}
		}
		fields = append(fields, field)
	}
	slices.SortFunc(fields, func(a, b Field) int { return cmp.Or(a.Line-b.Line, a.Value.Column-b.Value.Column) })
	return fields, nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// Text returns a scalar as it was typed. Its errors do not quote it, since it may be a password.
func Text(node *yaml.Node) (string, error) {
	node = resolved(node)
	switch {
	case node.Kind != yaml.ScalarNode:
		return "", errors.New("it takes one value")
	case node.Value == "" && node.Style == 0:
		return "", errors.New("it has no value")
	}
	return node.Value, nil
}

// Texts takes a list of scalars, or one alone.
func Texts(node *yaml.Node) (texts []string, _ error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		text, err := Text(item)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// Switch reads true or false, in any of YAML's spellings.
func Switch(node *yaml.Node) (on bool, _ error) {
	if text, err := Text(node); err != nil || yaml.Unmarshal([]byte(text), &on) != nil || node.Tag == "!!null" {
		return false, cmp.Or(err, errors.New("it takes true or false"))
	}
	return on, nil
}

// Nearest returns the name that is most like the one typed.
func Nearest(typed string, names []string) string {
	plain := strings.NewReplacer("-", "", "_", "")
	distance := func(name string) int {
		return levenshtein.ComputeDistance(plain.Replace(strings.ToLower(typed[:min(len(typed), 64)])), plain.Replace(name))
	}
	return slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
}
