package kubelet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// selfReport is what a kubelet's metrics say that its list does not.
type selfReport struct {
	// orphans counts the pods that it still works on, and that have no record. Unlike the list, that
	// includes one whose sandbox is still being made. Counted is false before Kubernetes 1.27.
	orphans int
	counted bool
}

// errOtherNode marks an address that has been reused. A list does not say whose it is.
var errOtherNode = errors.New("so its own cannot be asked")

// report is empty if the credentials may not read the metrics, or the kubelet has none.
func (k *Client) report(ctx context.Context, node string, timeout time.Duration) (report selfReport, _ error) {
	body, err := k.get(ctx, node, "metrics", timeout)
	denied := apierrors.IsForbidden(err) || errors.Is(err, answerError(http.StatusForbidden))
	absent := apierrors.IsNotFound(err) || errors.Is(err, answerError(http.StatusNotFound))
	if denied || absent {
		return report, nil
	}
	if err != nil {
		return report, err
	}
	if name, found := between(body, `kubelet_node_name{node="`, `"`); found && name != node {
		return report, fmt.Errorf("the address of %s leads to the kubelet of %s, %w", node, name, errOtherNode)
	}
	for _, lifecycle := range []string{"sync", "terminating"} {
		value, _ := between(body, `kubelet_working_pods{config="orphan",lifecycle="`+lifecycle+`",static=""} `, "\n")
		if n, err := strconv.Atoi(value); err == nil {
			report.orphans += n
			report.counted = true
		}
	}
	return report, nil
}

// between returns what follows the start of a line.
func between(metrics []byte, start, end string) (string, bool) {
	rest, found := bytes.CutPrefix(metrics, []byte(start))
	if !found {
		_, rest, found = bytes.Cut(metrics, []byte("\n"+start))
	}
	text, _, _ := bytes.Cut(rest, []byte(end))
	return string(text), found
}
