package hook

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"
)

// Status writes the latest run of every container that has arrived at dir, or that another expects.
func Status(w io.Writer, dir string) error {
	if err := checkMarked(dir); err != nil {
		return err
	}
	arrived, err := visibleEntries(filepath.Join(dir, stampFolder))
	if err != nil {
		return err
	}
	if len(arrived) == 0 {
		_, err := fmt.Fprintln(w, "No container has begun to stop.")
		return err
	}
	names := arrived
	for _, name := range arrived {
		names = append(names, readStamp(dir, name).Peers...)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tARRIVED\tHOOK")
	for _, name := range others("", names) {
		s := readStamp(dir, name)
		when := "-"
		hook := "-"
		if s.Run != "" {
			when = s.Arrived.Format(time.RFC3339)
			hook = "ended"
		}
		if s.alive {
			hook = "holding"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", name, s.state(), when, hook)
	}
	return table.Flush()
}

// visibleEntries skips dot files, which include the inner workings of a ConfigMap volume.
func visibleEntries(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.Name()[0] != '.' {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
