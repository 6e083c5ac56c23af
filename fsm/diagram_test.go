package fsm

import (
	"os"
	"strings"
	"testing"

	looplab "github.com/looplab/fsm"
)

func TestDocsShowTheMachine(t *testing.T) {
	diagram, err := looplab.VisualizeWithType(newMachine(), looplab.MermaidStateDiagram)
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile("../docs/concepts/log.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(page), "```mermaid\n"+diagram+"```") {
		t.Fatalf("docs/concepts/log.md needs this diagram:\n%s", diagram)
	}
}
