// Package roll drives a roll: it does the tasks that package fsm asks for, and logs what comes of them.
// It also turns a command's flags into a roll's terms.
//
// # The log
//
// Each roll has a subject of its own in the stream ALLCLEAR_ROLLS, under the same guard as a drain's. An index lists
// a cluster's rolls, and its guard lets only one of two commands open one. Each fact leaves its number in a trace outside
// that stream. The trace shows a lost end, and finds a roll that the index has lost. It holds no progress.
// A roll of an older release moves to a log of its own when a newer command takes it up.
//
// # Several commands
//
// A command renews a lease of 5 s. All of a cluster's admissions are one value, changed by compare and swap, and one
// counts only while its command has a lease. A roll reads that value before the cluster. So what another roll does
// meanwhile either shows in the cluster, or fails the swap. Once another command has taken a roll over, the first
// one's writes are refused, and it ends its hooks.
package roll
