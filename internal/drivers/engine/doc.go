// Package engine runs drains: it passes observations through the rules into the log, and
// carries out what the stored events call for. Any number of engines may run one drain at once.
//
// Beyond the guarded writes of package journal, these keep a drain to one true outcome:
//
//   - Observations carry the orchestrator's revision, so an observer that lags changes nothing.
//   - A final read that spans a freeze of its process, or could not be stored within 2 s, is made again.
//   - Before a drain's claim is released, it is recorded as the one that its target's next drain inherits from.
//     The status bucket is read for this only to find a drain that an earlier release ended, or that has lost its
//     opening. So while that bucket cannot be read, a target's first drain under this release does not open.
//   - An undo is stored in the log of the drain that it undoes. If the change is another store's, a drain that is
//     cancelled from the start holds the undo. Only a restore that finds no log and no mark reopens without one.
//   - A drain that owes an undo is listed in the store until it has paid.
package engine
