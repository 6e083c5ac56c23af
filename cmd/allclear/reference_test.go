package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/projectors"
)

// These tests make docs/reference from the code.

func requirePage(t *testing.T, name, title, body string) {
	t.Helper()
	const note = "<!-- Made from the code by: ALLCLEAR_UPDATE=1 go test ./cmd/allclear -run IsCurrent -->"
	requireCurrent(t, "docs/reference/"+name+".md", fmt.Sprintf("%s\n# %s\n\n%s", note, title, body))
}

func tableRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func tableHead(cells ...string) string {
	return tableRow(cells...) + strings.Repeat("| --- ", len(cells)) + "|\n"
}

func sourceFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func runnable(cmd *cobra.Command) (commands []*cobra.Command) {
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, sub := range cmd.Commands() {
		commands = append(commands, runnable(sub)...)
	}
	return commands
}

func TestEachCommandsHelpHasAnExampleAndAllItsFlags(t *testing.T) {
	for _, cmd := range runnable((&app{}).root()) {
		help := helpOf(cmd)
		if !strings.HasPrefix(help, "Examples:") {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			isShown := regexp.MustCompile(`(?m)^ +(-., )?--` + flag.Name + ` `).MatchString(help)
			if !isShown && !flag.Hidden {
				t.Errorf("the help of %s lacks --%s", cmd.CommandPath(), flag.Name)
			}
		})
	}
}

func TestThePageOfFlagsIsCurrent(t *testing.T) {
	root := (&app{}).root()
	page := "```text\n" + helpOf(root) + "```\n"
	for _, cmd := range runnable(root) {
		page += fmt.Sprintf("\n## %s\n\n```text\n%s```\n", strings.TrimPrefix(cmd.CommandPath(), "allclear "), helpOf(cmd))
	}
	requirePage(t, "flags", "Commands and flags", page)
}

func TestThePageOfSettingsIsCurrent(t *testing.T) {
	takenBy := map[string][]string{}
	for _, cmd := range (&app{}).root().Commands() {
		if !takesSettings(cmd) {
			continue
		}
		for _, key := range settingKeys(cmd) {
			if key == targetsKey || !cmd.Flag(key).Hidden {
				takenBy[key] = append(takenBy[key], cmd.Name())
			}
		}
	}
	page := "Each key but `targets` means what [its flag](flags.md) does. [The schema](settings.schema.json) is for editors.\n\n" + tableHead("Key", "For")
	for _, key := range slices.Sorted(maps.Keys(takenBy)) {
		page += tableRow("`"+key+"`", strings.Join(takenBy[key], ", "))
	}
	requirePage(t, "settings", "Settings", page)
}

func TestThePageOfBlockersIsCurrent(t *testing.T) {
	page := tableHead("Reason", "Means", "Way out")
	for _, reason := range slices.Sorted(maps.Keys(projectors.Guides)) {
		page += tableRow("`"+string(reason)+"`", projectors.Guides[reason].Means, projectors.Guides[reason].WayOut)
	}
	requirePage(t, "blockers", "Blockers", page)
}

func TestThePageOfSubjectsIsCurrent(t *testing.T) {
	node := events.Target{Kind: events.KindNode, Name: "NAME"}
	workload := events.Target{Kind: events.KindDeployment, Namespace: "NAMESPACE", Name: "NAME"}
	roll, err := projectors.AnnounceRoll(projectors.RollStatus{ID: "ID", Cluster: "CLUSTER", State: "STATE"}, 0)
	if err != nil {
		t.Fatal(err)
	}
	page := tableHead("Subject", "Carries", "Kept in")
	for _, row := range [][3]string{
		{events.Subject("STATE", "CLUSTER", node), "A node's verdict, at each change of state", "`DRAIN`, for outcomes"},
		{events.Subject("STATE", "CLUSTER", workload), "The same for a target in a namespace", "`DRAIN`, for outcomes"},
		{roll.Subject, "A roll's status, at each change of state", "30 days"},
		{projectors.Alert{Cluster: "CLUSTER", Target: node}.Subject(), "A drain's alert, and its clearing", "`ALERT`"},
		{projectors.Alert{Cluster: "CLUSTER", Roll: "ID"}.Subject(), "A roll's alert, and its clearing", "`ALERT`"},
		{projectors.Alert{Cluster: "CLUSTER", Drain: "ID", State: projectors.GaveWay}.Subject(), "That the guard gave way", "`ALERT`"},
		{remote.Subject("USER", "CLUSTER", "ORCHESTRATOR", "VERB"), "A command's request to the service", ""},
	} {
		page += tableRow("`"+row[0]+"`", row[1], row[2])
	}
	requirePage(t, "subjects", "Subjects", page)
}

func TestThePageOfMetricsIsCurrent(t *testing.T) {
	declared := regexp.MustCompile(`(?:gauge\("|Name: "allclear_)(\w+)", (?:Help: )?"([^"]+)"((?:, "\w+")*)(?:, ConstLabels[^}]*\}, \[\]string\{("\w+"))?`)
	var rows []string
	for _, metric := range declared.FindAllStringSubmatch(sourceFile(t, "internal/service/metrics.go"), -1) {
		labels := strings.ReplaceAll(strings.TrimPrefix(metric[3]+metric[4], ", "), `"`, "`")
		rows = append(rows, tableRow("`allclear_"+metric[1]+"`", labels, metric[2]))
	}
	slices.Sort(rows)
	requirePage(t, "metrics", "Metrics", "Each also has the label `cluster`.\n\n"+tableHead("Metric", "Labels", "Means")+strings.Join(rows, ""))
}

func TestThePageOfChartValuesIsCurrent(t *testing.T) {
	requirePage(t, "chart-values", "Chart values", "```yaml\n"+sourceFile(t, "deploy/helm/allclear/values.yaml")+"```\n")
}

// eventTypes returns the declarations of package events.
func eventTypes(t *testing.T) map[string]*ast.StructType {
	declared := map[string]*ast.StructType{}
	paths, _ := filepath.Glob("../../events/*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, isType := node.(*ast.TypeSpec); isType {
				declared[spec.Name.Name], _ = spec.Type.(*ast.StructType)
			}
		}
	}
	return declared
}

func TestThePageOfEventsIsCurrent(t *testing.T) {
	declared := eventTypes(t)
	page := "`Verdict` is what `-o json` prints and each announcement carries. `Event` is one line of a log. The notes use the Go names.\n"
	queue := []string{"Verdict", "Event"}
	for i := 0; i < len(queue); i++ {
		page += "\n## " + queue[i] + "\n\n" + tableHead("Field", "Type", "Note")
		for _, field := range declared[queue[i]].Fields.List {
			kind := strings.TrimPrefix(types.ExprString(field.Type), "*")
			if element := strings.TrimPrefix(kind, "[]"); declared[element] != nil && !slices.Contains(queue, element) {
				queue = append(queue, element)
			}
			name := "all those of"
			if field.Tag != nil {
				key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
				name = "`" + key + "`"
			}
			page += tableRow(name, "`"+kind+"`", field.Doc.Text()+field.Comment.Text())
		}
	}
	requirePage(t, "events", "The verdict and the log's events", page)
}
