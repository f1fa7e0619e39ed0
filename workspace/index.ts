export { type Applied, type ApplyOptions, applyChanges, applyToSaved } from './apply.js'
export { excludeFolder, type Skipped } from './boundary.js'
export { entryAt, hasSnapshot, listFolder, readFile, streamFile, walk } from './browse.js'
export { type Change, type DiffOptions, diff } from './compare.js'
export { holdSnapshot, type SnapshotHold } from './content/protect.js'
export { isRef } from './content/trees.js'
export {
  type CaptureOptions,
  type Folder,
  type FolderOptions,
  openFolder,
  planBetween,
  type RestorePlan,
} from './folder.js'
export { decodeExactly, listPaths, nameFromBytes, nameToBytes } from './format/names.js'
export { EMPTY_REF, type Entry, type SnapshotRef } from './format/pages.js'
export { inLanes } from './pacing.js'
export { removeTree } from './remove-tree.js'
export { checkout, unseed } from './restore/materialize.js'
export type { Progress, Watched } from './seen.js'
export { type KeptSnapshot, listSnapshots, removeSnapshot, type SnapshotOptions, snapshot } from './snapshots.js'
export { type Collected, collectContent } from './upkeep/collect.js'
export {
  type ContentImport,
  type ContentPiece,
  exportContent,
  importContent,
  MAX_PIECE_BYTES,
} from './upkeep/transfer.js'
export { type ContentOwner, type ContentUsage, contentUsage } from './upkeep/usage.js'
export { type ContentProblem, verifyContent } from './upkeep/verify.js'
