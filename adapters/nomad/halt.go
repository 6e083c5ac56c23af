package nomad

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/hashicorp/nomad/api"
)

// The keys that allclear puts in a Nomad drain's metadata.
const (
	metaDrain  = "allclear"        // the drain's ID
	metaBegan  = "allclear-began"  // no Nomad drain was under way before
	metaFound  = "allclear-found"  // or else the one that was, as JSON
	metaClosed = "allclear-closed" // allclear made the node ineligible
)

// meta returns the metadata that marks Nomad's drain as this drain's, and says what of it allclear may undo.
func (s *nodeScope) meta(node *api.Node, current map[string]string) map[string]string {
	meta := map[string]string{}
	if node.DrainStrategy != nil {
		maps.Copy(meta, current)
	}
	switch {
	case node.DrainStrategy == nil:
		meta[metaBegan] = "true"
	case meta[metaDrain] == "":
		found, _ := json.Marshal(node.DrainStrategy) // it holds only times and a switch
		meta[metaFound] = string(found)
	}
	if node.SchedulingEligibility == api.NodeSchedulingEligible || current[metaClosed] != "" {
		meta[metaClosed] = "true"
	}
	meta[metaDrain] = s.opened.ID
	return meta
}

// halt stops a Nomad drain that allclear began. One that it found under way gets its own terms back.
func (s *nodeScope) halt(ctx context.Context) (note string, err error) {
	node, err := s.get(ctx)
	if notFound(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	meta := maps.Clone(value(node.LastDrain).Meta)
	if node.DrainStrategy == nil || meta[metaDrain] != s.opened.ID {
		return "", nil
	}
	options := &api.DrainOptions{Meta: meta}
	note = "Nomad's own drain of " + node.Name + " stopped"
	if meta[metaBegan] == "" {
		var found api.DrainStrategy
		if json.Unmarshal([]byte(meta[metaFound]), &found) != nil {
			return "", nil // an earlier release kept no terms
		}
		options.DrainSpec = &api.DrainSpec{Deadline: deadlineLeft(&found), IgnoreSystemJobs: found.IgnoreSystemJobs}
		delete(meta, metaFound)
		meta[metaDrain] = ""
		note = "the Nomad drain that was under way on " + node.Name + " goes on, with its own deadline"
	}
	_, err = s.client.Nodes().UpdateDrainOpts(node.ID, options, write(ctx, ""))
	return note, err
}

// deadlineLeft returns the deadline that keeps a Nomad drain's own, if it is given now.
func deadlineLeft(running *api.DrainStrategy) time.Duration {
	if running.Deadline <= 0 {
		return running.Deadline
	}
	return max(time.Until(running.ForceDeadline), time.Second)
}
