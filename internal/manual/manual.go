// Package manual reads the manual, for the tests that keep it true.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Page is one file of the manual.
type Page struct{ Path, Text string }

// Pages returns the README and all under docs.
func Pages(root string) (pages []Page, _ error) {
	top, _ := filepath.Glob(filepath.Join(root, "docs", "*.md")) // the patterns are valid
	parts, _ := filepath.Glob(filepath.Join(root, "docs", "*", "*.md"))
	for _, path := range slices.Concat([]string{filepath.Join(root, "README.md")}, top, parts) {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		pages = append(pages, Page{path, string(text)})
	}
	return pages, nil
}

// Example is a console block.
type Example struct {
	Page string
	// Cluster names what it needs, as a comment before it says. It is empty if it needs none.
	Cluster string
	Steps   []Step
}

// Step is a command, with some of the lines that it prints.
type Step struct {
	Command string
	lines   []string
}

var consoleBlock = regexp.MustCompile("(?s)(?:<!-- cluster: (\\w+) -->\n)?```console\n\\$ (.*?)\n```")

// Examples returns them in the order of the pages.
func Examples(root string) (examples []Example, _ error) {
	pages, err := Pages(root)
	for _, page := range pages {
		for _, block := range consoleBlock.FindAllStringSubmatch(page.Text, -1) {
			example := Example{Page: filepath.Base(page.Path), Cluster: block[1]}
			for text := range strings.SplitSeq(block[2], "\n$ ") {
				lines := strings.Split(text, "\n")
				example.Steps = append(example.Steps, Step{lines[0], lines[1:]})
			}
			examples = append(examples, example)
		}
	}
	return examples, err
}

// varying matches what differs from run to run: IDs, a pod's suffix, times and durations.
var varying = regexp.MustCompile(`\d{8}T\d{6}Z-\w{8}|-[a-z0-9]{8,10}-[a-z0-9]{5}\b|[\d-]{10}[T ][\d:]{5,8}Z?|\b(\d[\d.]*(ms|s|m|h|d))+\b`)

func steady(text string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(text, "*")), " ")
}

// Lacks returns the first of the step's lines that the output does not have in its turn, or nothing. An ellipsis stands for any text.
func (s Step) Lacks(output string) string {
	rest := steady(output)
	for _, line := range s.lines {
		for part := range strings.SplitSeq(steady(line), "…") {
			var found bool
			_, rest, found = strings.Cut(rest, part)
			if !found {
				return line
			}
		}
	}
	return ""
}
