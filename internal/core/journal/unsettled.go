package journal

import (
	"context"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Past returns the drain as a later one inherits from it.
func (j *Journal) Past() fsm.Past {
	return fsm.Past{ID: j.id, Target: j.Target(), Drain: j.Drain, Loss: j.Loss()}
}

// NoteUnsettled keeps the cluster's fsm.Unsettled in step with the drain.
func NoteUnsettled(ctx context.Context, claims port.Claims, drain *fsm.Drain) error {
	opened := drain.Opened()
	if opened.Target.Kind.IsMachine() && !drain.State().Ended() {
		return nil // it is never listed, so the read is spared
	}
	began := func(id string) time.Time {
		at, _ := startOf(id)
		return at
	}
	return update(ctx, unsettledCell(claims, opened), func(list fsm.Unsettled) (fsm.Unsettled, bool) {
		return list.With(drain, targetKey(opened), began)
	})
}

func unsettledCell(claims port.Claims, opened events.Opened) port.Cell {
	return claims.UnsettledCell(opened.Cluster, opened.Target.Kind.Orchestrator())
}

func targetKey(opened events.Opened) string {
	target := opened.Target
	return wire.Digest(string(target.Kind), opened.UID, target.Namespace, target.Selector, strconv.FormatBool(target.Old))
}

// Others returns the drains of other targets that may have left something of this one.
func Others(ctx context.Context, log port.Log, claims port.Claims, opened events.Opened) (others []fsm.Past, err error) {
	var open []string
	if !opened.Target.Kind.IsMachine() {
		open, err = claims.Claimed(ctx, opened.Cluster, opened.Target.Kind.Orchestrator())
		if err != nil {
			return nil, err
		}
	}
	list, _, err := readList[fsm.Unsettled](ctx, unsettledCell(claims, opened))
	if err != nil {
		return nil, err
	}
	for _, id := range list.Concerning(opened.Target, open) {
		j := New(log, id)
		if err := j.Inspect(ctx, nil, events.Opened{}); err != nil {
			return nil, err
		}
		others = append(others, j.Past())
	}
	return others, nil
}
