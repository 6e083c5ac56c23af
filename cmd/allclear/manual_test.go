package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/internal/manual"
)

// manualPages returns their texts, by path.
func manualPages(t *testing.T) map[string]string {
	t.Helper()
	pages, err := manual.Pages("../..")
	if err != nil {
		t.Fatal(err)
	}
	texts := map[string]string{}
	for _, page := range pages {
		texts[page.Path] = page.Text
	}
	return texts
}

// TestManualExamples runs the console blocks that need no cluster, on a store that holds one recorded drain.
func TestManualExamples(t *testing.T) {
	examples, err := manual.Examples("../..")
	examples = slices.DeleteFunc(examples, func(example manual.Example) bool { return example.Cluster != "" })
	if err != nil || len(examples) == 0 {
		t.Fatalf("the manual has no example; error %v", err)
	}
	folder := t.TempDir()
	run := func(command string) string {
		cmd := exec.Command("allclear", strings.Fields(command)[1:]...)
		cmd.Dir, cmd.Env = "../..", append(os.Environ(), "ALLCLEAR_DATA_DIR="+folder, "TZ=UTC")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
		return string(output)
	}
	run("allclear rebuild --from testharness/recordings/killed.jsonl")
	for _, example := range examples {
		for _, step := range example.Steps {
			output := run(step.Command)
			if line := step.Lacks(output); line != "" {
				t.Errorf("%s: %s does not print %q:\n%s", example.Page, step.Command, line, output)
			}
		}
	}
}

// TestManualCommands requires that the other examples name commands and flags that exist.
func TestManualCommands(t *testing.T) {
	examples, flags := regexp.MustCompile(`(?m)^    allclear ((?:.*\\\n)*[^#&|\n]*)`), regexp.MustCompile(`\s--([a-z-]+)`)
	for name, text := range manualPages(t) {
		for _, example := range examples.FindAllStringSubmatch(text, -1) {
			cmd, _, err := (&app{}).root().Find(strings.Fields(example[1]))
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			for _, flag := range flags.FindAllStringSubmatch(example[1], -1) {
				if cmd.Flag(flag[1]) == nil {
					t.Errorf("%s: %s has no flag --%s", name, cmd.Name(), flag[1])
				}
			}
		}
	}
}

func TestManualLinks(t *testing.T) {
	pages, links, punctuation := manualPages(t), regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile("[^a-z0-9 #\n-]")
	for name, text := range pages {
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			path := filepath.Join(filepath.Dir(name), link[1])
			if link[1] == "" {
				path = name
			}
			headings := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(pages[path]), ""), " ", "-")
			if _, err := os.Stat(path); !strings.HasPrefix(link[1], "http") && (err != nil || link[2] != "" && !strings.Contains(headings, "#-"+link[2]+"\n")) {
				t.Errorf("%s: the link %s leads nowhere", name, link[0])
			}
		}
	}
}
