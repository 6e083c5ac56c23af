package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
)

// requireCurrent compares a file that is made from the code with the stored one. ALLCLEAR_UPDATE=1 stores it.
func requireCurrent(t *testing.T, path, made string) {
	t.Helper()
	path = filepath.Join("..", "..", path)
	if os.Getenv("ALLCLEAR_UPDATE") == "1" {
		if err := os.WriteFile(path, []byte(made), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != made {
		t.Errorf("%s is out of date; run: ALLCLEAR_UPDATE=1 go test ./cmd/allclear -run IsCurrent", path)
	}
}

type schema struct {
	Dialect     string            `json:"$schema,omitempty"`
	Description string            `json:"description,omitempty"`
	Type        []string          `json:"type"`
	Items       *schema           `json:"items,omitempty"`
	Properties  map[string]schema `json:"properties,omitempty"`
	Others      *bool             `json:"additionalProperties,omitempty"`
}

var listOfText = schema{Type: []string{"array", "string"}, Items: &schema{Type: []string{"string"}}}

func schemaOf(flag *pflag.Flag) schema {
	described := schema{Type: []string{"string", "number"}}
	_, repeats := flag.Value.(pflag.SliceValue)
	switch kind := flag.Value.Type(); {
	case repeats:
		described = listOfText
	case kind == "bool":
		described.Type = []string{"boolean"}
	case kind == "int":
		described.Type = []string{"integer"}
	case flag.NoOptDefVal != "":
		described.Type = []string{"string", "boolean"}
	}
	described.Description = flag.Usage
	return described
}

func TestTheSchemaOfSettingsIsCurrent(t *testing.T) {
	targets := listOfText
	targets.Description = "what to drain, such as node/NAME"
	whole := schema{
		Dialect: "http://json-schema.org/draft-07/schema#", Description: "Settings for allclear drain, check and serve, given with -f",
		Type: []string{"object"}, Properties: map[string]schema{targetsKey: targets}, Others: new(false),
	}
	for _, cmd := range (&app{}).root().Commands() {
		if !takesSettings(cmd) {
			continue
		}
		for _, key := range settingKeys(cmd) {
			if key != targetsKey {
				whole.Properties[key] = schemaOf(cmd.Flag(key))
			}
		}
	}
	made, err := json.MarshalIndent(whole, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	requireCurrent(t, "docs/reference/settings.schema.json", string(made)+"\n")
}

// A chart can read only the files in its own folder.
func TestTheChartsCopyOfTheAlertRulesIsCurrent(t *testing.T) {
	rules, err := os.ReadFile("../../deploy/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	requireCurrent(t, "deploy/helm/allclear/files/alerts.yaml", string(rules))
}
