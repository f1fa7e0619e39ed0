export {
  type Applied,
  type ApplyOptions,
  applyChanges,
  applyOnward,
  applyToSaved,
  MERGE_OPTIONS,
  type MergeOptions,
  revertChanges,
  targetFolder,
} from './apply.js'
export { excludeFolder, holdsSessions, type Skipped } from './boundary.js'
export { entryAt, hasSnapshot, listFolder, readFile, streamFile, walk } from './browse.js'
export type { Source } from './capture/source.js'
export { type Captured, type CaptureId, readCapture, treesOf } from './capture/stored.js'
export { type Change, changeBetween } from './compare.js'
export { holdSnapshot, type SnapshotHold } from './content/protect.js'
export { isRef } from './content/trees.js'
export { DIFF_OPTIONS, type DiffOptions, diff } from './diff.js'
export { ensureFolder, identityOf, isEmpty, isHere, removeIfEmpty, removeTree } from './disk/folders.js'
export { type Capture, Folder, type FolderOptions, openFolder, planBetween } from './folder.js'
export { idOf } from './format/bytes.js'
export { decodeExactly, listPaths, nameFromBytes, nameToBytes } from './format/names.js'
export { EMPTY_REF, type Entry, type SnapshotRef, totalSize } from './format/pages.js'
export { Destination, provenanceOf } from './git/destination.js'
export { type GitWork, gitWorkBetween, headOf, tipOf } from './git/refs.js'
export { type Files, type NewCommit, Staging } from './git/staging.js'
export { WorkTree } from './git/work-tree.js'
export { captureOf, findKept, type KeptSnapshot, listSnapshots, rememberCapture, removeSnapshot } from './kept.js'
export { type Ledger, listLedgers } from './merge/ledger.js'
export { type CheckoutOptions, checkout, type Seeding, type SeedOptions, undoSeeding } from './restore/materialize.js'
export type { Progress } from './seen.js'
export { type SnapshotOptions, snapshot } from './snapshots.js'
export { findUnsaved, measureFolder } from './unsaved.js'
export { collectContent } from './upkeep/collect.js'
export { CONTENT_RECORDS } from './upkeep/records.js'
export { exportContent, importContent, MAX_IMPORT_BYTES, MAX_PIECE_BYTES } from './upkeep/transfer.js'
export { contentUsage } from './upkeep/usage.js'
export { type ContentProblem, verifyContent } from './upkeep/verify.js'
