package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/projectors"
)

func manual(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	names, _ := filepath.Glob("../../docs/*.md")
	for _, name := range append(names, "../../README.md") {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

// TestManualExamples runs each console block, which needs no cluster, and requires the lines that it shows, in order.
func TestManualExamples(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```console\n\\$ allclear ([^\n]*)\n(.*?)```")
	ran := 0
	for name, text := range manual(t) {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			cmd := exec.Command("allclear", strings.Fields(block[1])...)
			cmd.Dir, cmd.Env = "../..", append(os.Environ(), "ALLCLEAR_DATA_DIR="+t.TempDir())
			output, err := cmd.CombinedOutput()
			rest := string(output)
			var found bool
			for line := range strings.Lines(block[2]) {
				if _, rest, found = strings.Cut(rest, line); !found || err != nil {
					t.Fatalf("%s: allclear %s does not print %q; error %v:\n%s", name, block[1], line, err, output)
				}
			}
			ran++
		}
	}
	if ran == 0 {
		t.Fatal("the manual has no example")
	}
}

// TestManualCommands requires that the other examples name commands and flags that exist.
func TestManualCommands(t *testing.T) {
	examples, flags := regexp.MustCompile(`(?m)^    allclear ((?:.*\\\n)*[^#&|\n]*)`), regexp.MustCompile(`\s--([a-z-]+)`)
	for name, text := range manual(t) {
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

func TestManualLinksAndReasons(t *testing.T) {
	pages, links, punctuation := manual(t), regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile("[^a-z0-9 #\n-]")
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
	for reason := range projectors.Guides {
		if !strings.Contains(pages["../../docs/stuck.md"], "`"+string(reason)+"`") {
			t.Errorf("the page for stuck drains lacks %s", reason)
		}
	}
}
