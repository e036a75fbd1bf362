// Package history is a backend around a router that records who changed what,
// as steps, and keeps what is needed to go back. The past is also served,
// read-only and unlisted, at /.deepmount/at/POINT/.
//
// A point is a checkpoint's name, a step's number for the workspace as that
// step left it, a number and "^" for the workspace as the step found it, or "now".
//
// # The past
//
// The present is the router's. For each change, the history records what the
// change destroyed, its pre-image. A path's past is the present with those laid
// over it. That is enough on an exclusive route, which only this history writes:
// memory and bolt. Others can change a shared route: disk, overlay, a remote
// store, and any store that several threads use. There a record also has stamps,
// which say what it found and what it left, and a pin keeps a copy of its own.
//
// # Invariants
//
//  1. What is shown of a point is what was there, or the path is refused. On a
//     shared route, a live node counts only if an unbroken chain of stamps leads
//     from the point to it (verify.go).
//  2. A pin loses nothing. It has a copy of each shared route. On an exclusive
//     one, a pre-image that it needs is saved whatever its size, and is never
//     pruned; a change whose pre-image does not fit on the disk fails.
//  3. An undo or a restore changes nothing until it has its whole plan, has read
//     all that it will write, and knows that it can keep what it will overwrite.
//     Nothing is pruned until it ends, and it ends whether or not its client waits.
//  4. A record or a copy belongs to the store that had its path then (stores.go).
//
// # The order of writes
//
// A call that destroys content is recorded before it is made, and one that adds
// a name afterwards, so no record left by a crash makes a restore delete an older
// file. Records reach the kernel within 100 ms, and when a tool call or an fsync ends.
//
// A bolt store commits only after the log is durable, with a mark that says which
// records the commit holds. After a crash, the records beyond the mark of the
// store's last commit are taken back, and the two agree again (commits.go). A
// shared route may be ahead of the log or behind it. That breaks a chain of
// stamps, so the paths concerned are refused, and no copy is harmed.
//
// A pin is made in this order, so that it exists only once all of it is durable:
//
//  1. Append the content and the directories of its copy to the log.
//  2. End all open records, which fixes its place among the changes.
//  3. Sync the exclusive stores.
//  4. Append the pin, and sync the log.
//
// An undo or a restore is made in this order, so that running it again finishes it:
//
//  1. Note that it has begun, and sync the log.
//  2. Rename back what was moved, which destroys nothing.
//  3. Write and link, with each record in the kernel before its change.
//  4. Delete.
//  5. Sync the stores, clear the note, and sync the log.
package history
