package journal

import (
	"context"
	"encoding/json"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// list is what a cell holds of a cluster's drains, as JSON.
type list interface{ fsm.Unsettled | []string }

func readList[L list](ctx context.Context, cell port.Cell) (held L, revision uint64, err error) {
	value, revision, err := cell.Get(ctx)
	if err == nil && len(value) > 0 {
		err = json.Unmarshal(value, &held)
	}
	return held, revision, err
}

// update stores what the function makes of a list, if that is a change. It asks again if another writer came first.
func update[L list](ctx context.Context, cell port.Cell, edit func(L) (_ L, changed bool)) error {
	return Retry(ctx, func() error {
		held, revision, err := readList[L](ctx, cell)
		if err != nil {
			return err
		}
		edited, changed := edit(held)
		if !changed {
			return nil
		}
		value, err := json.Marshal(edited)
		if err != nil {
			return err
		}
		_, err = cell.Swap(ctx, revision, value)
		return err
	})
}
