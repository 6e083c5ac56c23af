package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/allclear-io/allclear/internal/text/input"
)

// Load reads a users file. Its errors quote no value and no unknown key, since either may be part of a password.
func Load(path string) ([]User, error) {
	text, err := input.Read(path)
	if err != nil {
		return nil, err
	}
	users, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return users, nil
}

func parse(text []byte) (users []User, _ error) {
	const form = "it is not YAML of the form users: [{name, password, rights, consumers}]"
	top, err := input.Document(text)
	if err != nil {
		return nil, err
	}
	if top == nil {
		return nil, errors.New("line 1: " + form)
	}
	var list []*yaml.Node
	err = readFields(top, "users", func(_ string, value *yaml.Node) error {
		if value.Kind == yaml.SequenceNode {
			list = value.Content
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, form)
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("line %d: %s", top.Line, form)
	}
	taken := map[string]bool{}
	for i, node := range list {
		var user User
		if err := readFields(node, "name password rights consumers", user.set); err != nil {
			return nil, fmt.Errorf("user %d: %w; %s", i+1, err, form)
		}
		if err := user.validate(taken); err != nil {
			return nil, fmt.Errorf("line %d: user %d: %w", node.Line, i+1, err)
		}
		users = append(users, user)
	}
	return users, nil
}

// readFields takes the keys that may be there, in any case.
func readFields(node *yaml.Node, keys string, set func(key string, value *yaml.Node) error) error {
	fields, err := input.Fields(node)
	if err != nil {
		return err
	}
	known := strings.Fields(keys)
	for _, field := range fields {
		i := slices.IndexFunc(known, func(key string) bool { return strings.EqualFold(key, field.Key) })
		if i < 0 {
			return fmt.Errorf("line %d: a key is none of %s", field.Line, strings.Join(known, ", "))
		}
		if err := set(known[i], field.Value); err != nil {
			return fmt.Errorf("line %d: %s: %w", field.Line, known[i], err)
		}
	}
	return nil
}

func (u *User) set(key string, value *yaml.Node) (err error) {
	switch key {
	case "name":
		u.Name, err = input.Text(value)
	case "password":
		u.Password, err = input.Text(value)
	case "rights":
		var rights []string
		rights, err = input.Texts(value)
		for _, right := range rights {
			u.Rights = append(u.Rights, Right(right))
		}
	case "consumers":
		u.Consumers, err = readConsumers(value)
	}
	return err
}

func readConsumers(node *yaml.Node) (map[string]Consumer, error) {
	if node.Tag == "!!null" {
		return nil, nil
	}
	fields, err := input.Fields(node)
	if err != nil {
		return nil, err
	}
	consumers := map[string]Consumer{}
	for _, field := range fields {
		consumer := Consumer{Subject: field.Value.Value}
		if field.Value.Kind != yaml.ScalarNode {
			if err := readFields(field.Value, "subject fromOldest", consumer.set); err != nil {
				return nil, err
			}
		}
		consumers[field.Key] = consumer
	}
	return consumers, nil
}

func (c *Consumer) set(key string, value *yaml.Node) (err error) {
	if key == "subject" {
		c.Subject, err = input.Text(value)
	} else {
		c.FromOldest, err = input.Switch(value)
	}
	return err
}
