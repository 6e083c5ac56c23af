// Package podrules reads the file of --rules, which marks pods that one cannot annotate.
package podrules

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/text/input"
)

// maxBytes keeps the rules within a request to the service.
const maxBytes = 24 << 10

// Rule is one of the file's.
type Rule struct {
	Namespace string        `json:"namespace,omitempty"`
	Selector  string        `json:"selector,omitempty"`
	Drain     fsm.Treatment `json:"drain,omitempty"`
	Order     *int          `json:"order,omitempty"`

	selector labels.Selector
}

// Rules are in the order of the file.
type Rules []Rule

// Compile checks a file, and returns its rules as a policy holds them. An error names the line.
func Compile(file []byte) (string, error) {
	list, err := readList(file)
	if err != nil {
		return "", err
	}
	rules := make(Rules, len(list.Content))
	for i, node := range list.Content {
		if err := rules[i].read(node); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(rules)
	if len(text) > maxBytes {
		return "", fmt.Errorf("the rules take %d bytes, and the limit is %d", len(text), maxBytes)
	}
	return string(text), err
}

// readList returns the file's one list, which may stand under the key rules.
func readList(file []byte) (*yaml.Node, error) {
	list, err := input.Document(file)
	if err != nil {
		return nil, err
	}
	if list == nil {
		return nil, errors.New("line 1: the file has no rules")
	}
	if list.Kind == yaml.MappingNode && len(list.Content) == 2 && list.Content[0].Value == "rules" {
		list = list.Content[1]
	}
	if list.Kind != yaml.SequenceNode {
		return nil, fmt.Errorf("line %d: expected the key rules, with a list", list.Line)
	}
	return list, nil
}

func (r *Rule) read(node *yaml.Node) error {
	seen := map[string]bool{}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		key := node.Content[i]
		value := node.Content[i+1]
		var err error
		switch {
		case seen[key.Value]:
			err = errors.New("it is given twice")
		case value.Kind != yaml.ScalarNode || value.Value == "":
			err = errors.New("it takes one value")
		default:
			err = r.set(key.Value, value.Value)
		}
		seen[key.Value] = true
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", key.Line, key.Value, err)
		}
	}
	if r.Drain == "" && r.Order == nil {
		return fmt.Errorf("line %d: a rule needs drain, order or both", node.Line)
	}
	return nil
}

func (r *Rule) set(key, value string) (err error) {
	switch key {
	case "namespace":
		r.Namespace = value
	case "selector":
		r.Selector = value
		_, err = labels.Parse(value)
	case "drain":
		r.Drain = fsm.Treatment(value)
		if r.Drain != fsm.Evict && r.Drain != fsm.Wait && r.Drain != fsm.Skip {
			return fmt.Errorf("%q is not evict, wait or skip", value)
		}
	case "order":
		order, err := strconv.Atoi(value)
		r.Order = &order
		if err != nil {
			return fmt.Errorf("%q is not an integer", value)
		}
	default:
		return errors.New("a rule has only namespace, selector, drain and order")
	}
	return err
}

// Load reads what Compile returned. That is valid YAML too, so the same checks hold for a request from elsewhere.
func Load(compiled string) (rules Rules, err error) {
	if compiled == "" {
		return nil, nil
	}
	compiled, err = Compile([]byte(compiled))
	if err == nil {
		err = json.Unmarshal([]byte(compiled), &rules)
	}
	for i := 0; err == nil && i < len(rules); i++ {
		rules[i].selector, err = labels.Parse(rules[i].Selector)
	}
	return rules, err
}

// Mark adds what the rules say of a pod. The first that gives a treatment decides that, and likewise an order.
func (rules Rules) Mark(marks *events.Marks, namespace string, podLabels labels.Set) {
	var ordered bool
	for i, rule := range rules {
		inNamespace := rule.Namespace == "" || rule.Namespace == namespace
		if !inNamespace || !rule.selector.Matches(podLabels) {
			continue
		}
		if rule.Drain != "" && marks.RuleDrain == "" {
			marks.Rule = fmt.Sprintf("rule %d of --rules", i+1)
			marks.RuleDrain = string(rule.Drain)
		}
		if rule.Order != nil && !ordered {
			marks.RuleOrder = *rule.Order
			ordered = true
		}
	}
}
