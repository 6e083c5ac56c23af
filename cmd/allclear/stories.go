package main

// stories say what happened in the recordings that demo plays by default.
var stories = map[string]string{
	"sidecar":        "A pod's main container exits, and its sidecar runs on. allclear waits for both.",
	"force-deleted":  "A pod's record is deleted by force while its process runs. kubectl would say \"drained\"; allclear asks the kubelet.",
	"budget":         "A disruption budget refuses an eviction. allclear names it, and goes on once it allows one.",
	"uncordoned":     "Someone uncordons the node in mid-drain. The drain is cancelled, and never complete.",
	"killed":         "A pod outlasts its grace period, and is killed. The verdict says so.",
	"gentle":         "A gentle drain starts a replacement first, lets a Job finish, and evicts in order.",
	"guard":          "A plain kubectl drain meets the guard. A replacement starts first, a Job finishes, and kubectl waits for a force-deleted pod.",
	"nomad-deadline": "Nomad calls a drain complete at its deadline, while an allocation still runs. allclear waits for it.",
	"nomad-disk":     "An allocation's disk is copied to another node. The node must stay on until that is done.",
}
