package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

// Where a figure comes from.
const (
	realServer = "real"
	fakeServer = "stand-in"
	noServer   = "none"
)

type row struct {
	measure, target, allclear, peer string
	met                             bool
	server                          string
}

// table prints each row as soon as it is known, with the load average of that minute.
type table struct{ out io.Writer }

func newTable(out io.Writer) *table {
	fmt.Fprintln(out, "| Measure | Target | allclear | Peer | Result | API server | Load |")
	fmt.Fprintln(out, "| --- | --- | --- | --- | --- | --- | --- |")
	return &table{out}
}

func (t *table) add(r row) {
	result := "**missed**"
	if r.met {
		result = "met"
	}
	t.print(r.measure, r.target, r.allclear, r.peer, result, r.server)
}

// note adds a figure that has no target.
func (t *table) note(measure, allclear, peer, server string) {
	t.print(measure, "", allclear, peer, "", server)
}

func (t *table) unmeasured(section string) {
	t.print("The rest of the section `"+section+"`", "", "", "", "**unmeasured**", "")
}

func (t *table) print(cells ...string) {
	averages, _ := os.ReadFile("/proc/loadavg") // the cell stays empty without it
	load, _, _ := strings.Cut(string(averages), " ")
	fmt.Fprintf(t.out, "| %s | %s |\n", strings.Join(cells, " | "), load)
}

// percentile goes by the nearest rank.
func percentile(samples []time.Duration, percent float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(percent*float64(len(samples))/100))-1]
}

func median(samples []time.Duration) time.Duration { return percentile(samples, 50) }

func span(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%d MiB", bytes>>20) }

func times[N ~int | ~int64](a, b N) string { return fmt.Sprintf("%.1f×", float64(a)/float64(b)) }
