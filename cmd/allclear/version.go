package main

import (
	"cmp"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/text/render"
)

// release is set by the release build.
var release string

func version() string {
	var built string
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	return cmp.Or(release, built, "unknown")
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the log format that it writes",
		Example: `  allclear version`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if a.output == formatJSON {
				return render.JSON(a.stdout, struct {
					Version string `json:"version"`
					Format  int    `json:"logFormat"`
				}{version(), events.NewestFormat})
			}
			render.Linef(a.stdout, "allclear %s, log format %d", version(), events.NewestFormat)
			return nil
		},
	}
}
