package events

import "time"

// Marks are what a pod asks of a gentle drain, as they are written. The rules read them.
type Marks struct {
	// Read is set in a guarded drain, which must not take marks that it has yet to read for none.
	Read bool `json:"read,omitempty"`
	// Drain and Order are the annotations allclear.io/drain and allclear.io/drain-order.
	Drain string `json:"drain,omitempty"`
	Order string `json:"order,omitempty"`
	// RuleDrain and RuleOrder are what the policy's rules say, and Rule names the one that says the first.
	Rule      string `json:"rule,omitempty"`
	RuleDrain string `json:"ruleDrain,omitempty"`
	RuleOrder int    `json:"ruleOrder,omitempty"`
	// Karpenter, Autoscaler and ClusterAPI are those tools' marks.
	Karpenter  string `json:"karpenter,omitempty"`
	Autoscaler string `json:"autoscaler,omitempty"`
	ClusterAPI string `json:"clusterAPI,omitempty"`
	Priority   int32  `json:"priority,omitempty"`
	// StartedAt is set where Karpenter's mark may count from it.
	StartedAt time.Time `json:"startedAt,omitzero"`
}

// The keys of the marks. Cluster API's is a label, and the others are annotations.
const (
	MarkDrain      = "allclear.io/drain"
	MarkOrder      = "allclear.io/drain-order"
	MarkKarpenter  = "karpenter.sh/do-not-disrupt"
	MarkAutoscaler = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	MarkClusterAPI = "cluster.x-k8s.io/drain"
)

// Replicas is how the owner of a running workload would stand without it.
type Replicas struct {
	UID string `json:"uid"`
	// Owner names it, the same across its rollouts.
	Owner string `json:"owner"`
	// Serving is set while the workload is ready, and Elsewhere while a peer is, on a node that is open.
	Serving   bool `json:"serving,omitempty"`
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Gone is set if the owner has been deleted, or wants no replica.
	Gone bool `json:"gone,omitempty"`
	// Surge is how many more than it wants may run. Single says why that is none.
	Surge  int    `json:"surge,omitempty"`
	Single string `json:"single,omitempty"`
	// Unread names what could rule out a second one, and may not be read.
	Unread string `json:"unread,omitempty"`
	// Surplus is set while its controller has all that it wants on closed nodes, and so would make no other.
	Surplus bool `json:"surplus,omitempty"`
	// MinReady is how long the owner wants a new replica to be ready, before it counts.
	MinReady Duration `json:"minReady,omitempty"`
	// Budget selects it, and allows no disruption. WantsSpare is set if one more replica would change that,
	// AsksFirst if its owner meant that none would, and Unmeetable if one more would be too few.
	Budget     string `json:"budget,omitempty"`
	WantsSpare bool   `json:"wantsSpare,omitempty"`
	AsksFirst  bool   `json:"asksFirst,omitempty"`
	Unmeetable bool   `json:"unmeetable,omitempty"`
	// Trouble is why a new replica is not ready.
	Trouble string `json:"trouble,omitempty"`
	// Fault is why none of this could be read.
	Fault string `json:"fault,omitempty"`
}

// HarmKind is a way in which a drain hurts. Later releases may add some.
type HarmKind string

// The kinds of harm.
const (
	// HarmKilled: a workload was cut off at the end of its grace period.
	HarmKilled HarmKind = "killed"
	// HarmJobCutOff: batch work was asked to stop before it had finished.
	HarmJobCutOff HarmKind = "job-cut-off"
	// HarmNoReadyReplica: an owner lost its last ready replica.
	HarmNoReadyReplica HarmKind = "no-ready-replica"
	// HarmGuardGaveWay: the guard's patience ended, so it let another tool go on.
	HarmGuardGaveWay HarmKind = "guard-gave-way"
)

// Harm is one thing that a drain hurt, or would.
type Harm struct {
	Kind HarmKind `json:"kind"`
	// Workload is "namespace/name".
	Workload string `json:"workload"`
	Owner    string `json:"owner,omitempty"`
	Message  string `json:"message"`
}
