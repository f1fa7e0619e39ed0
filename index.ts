export { checkStepOptions } from './actors/checks.js'
export { connect } from './actors/handle.js'
export type {
  AskOptions,
  ChildSession,
  ExecOptions,
  ExecResult,
  Loop,
  ProcessOptions,
  RetryOptions,
  Service,
  ServiceOptions,
  StartContext,
  StepContext,
  StepOptions,
  Turn,
  WaitOptions,
} from './actors/loop.js'
export { defineLoop } from './actors/loop.js'
export type { ResumeOptions, Rig, RigOptions } from './actors/rig.js'
export { createRig } from './actors/rig.js'
export type { SessionOption } from './actors/session/options.js'
export { withForkOf, withLabels, withSeedSnapshot, withSessionId, withSignal } from './actors/session/options.js'
export type {
  Restored,
  RestoreOptions,
  SendOptions,
  Session,
  SessionHandle,
  ShutdownOptions,
  Submission,
} from './actors/session.js'
export { findEdits, freeFolder, presentFiles, saveEdits } from './actors/session-folders.js'
export { rewindSession } from './actors/stopped-sessions.js'
export { requestSession } from './actors/supervisor/requests.js'
export type { SessionFault } from './actors/supervisor/session-pool.js'
export type { Supervisor, SupervisorOptions } from './actors/supervisor/supervisor.js'
export { createSupervisor } from './actors/supervisor/supervisor.js'
export { secretsIn } from './actors/turn/secrets.js'
export { hasWorker } from './coordination/workers.js'
export {
  BelayError,
  BelayWarning,
  HistoryError,
  LifecycleError,
  SessionError,
  SessionOptionError,
  SnapshotError,
  StepError,
  StepOutcomeUnknownError,
  StoreError,
  TurnError,
  UsageError,
} from './errors.js'
export type { Ask, SessionState } from './events/state.js'
export { stepKey } from './events/state.js'
export type { StoredError } from './events/stored-error.js'
export type { AttemptRecord, StepRecord, TurnRecord } from './events/timeline.js'
export type { EventType, Labels, Phase, Placement, SessionEvent } from './events/types.js'
export { copyValue } from './events/value.js'
export type { AppliedSession, ApplySessionOptions } from './history/apply.js'
export { appliedSessions, applySession, homeOf } from './history/apply.js'
export type { BisectCheck, Bisection, BisectOptions, BisectRun } from './history/bisect.js'
export { bisect } from './history/bisect.js'
export type { BlamedLine, BlameOptions } from './history/blame.js'
export { blame } from './history/blame.js'
export type { BranchCommit, Branched, BranchOptions } from './history/branch.js'
export { branchSession } from './history/branch.js'
export type { Checkpoint } from './history/checkpoints.js'
export type { ListedSession, SessionFilter } from './history/list.js'
export { describeSession, findSessions, listSessions, sourceFolder } from './history/list.js'
export type { FilePatch, PatchOptions } from './history/patch.js'
export { patch } from './history/patch.js'
export { replay } from './history/replay.js'
export type { Undoable, UndoOptions } from './history/undo.js'
export { findUndoable, undoChange } from './history/undo.js'
export { isSessionId } from './journal/ids.js'
export { readEvents } from './journal/read.js'
export { loadState } from './journal/state-cache.js'
export { subscribe, subscribeAll } from './journal/subscribe.js'
export type { Archived, ExportOptions } from './maintenance/export.js'
export { exportSession } from './maintenance/export.js'
export { type FolderUsage, folderUsage } from './maintenance/folders.js'
export type { GcOptions, GcResult } from './maintenance/gc.js'
export { gc } from './maintenance/gc.js'
export type { ImportOptions } from './maintenance/import.js'
export { importSession } from './maintenance/import.js'
export type { RemoveOptions } from './maintenance/removal.js'
export { removeSession } from './maintenance/removal.js'
export type { SessionUsage, Usage } from './maintenance/usage.js'
export { usage } from './maintenance/usage.js'
export type { Problem, VerifyOptions } from './maintenance/verify.js'
export { verify } from './maintenance/verify.js'
export { defaultSessionsDir, findWorkspace, perSessionWorkspace, type WorkspaceOptions } from './placement/index.js'
export { signalCommands } from './process/index.js'
export type { StoreOptions } from './store-adapters/open.js'
export { defaultLocation, memoryAdapter, natsAdapter, openStore, sqliteAdapter } from './store-adapters/open.js'
export type { StoreAdapter } from './store-adapters/port.js'
export type { Store } from './store-adapters/store.js'
export type {
  Applied,
  ApplyOptions,
  Captured,
  Change,
  CheckoutOptions,
  DiffOptions,
  Entry,
  GitWork,
  KeptSnapshot,
  Progress,
  Skipped,
  SnapshotHold,
  SnapshotOptions,
  SnapshotRef,
} from './workspace/index.js'
export {
  applyChanges,
  checkout,
  diff,
  EMPTY_REF,
  entryAt,
  gitWorkBetween,
  hasSnapshot,
  holdSnapshot,
  isRef,
  listFolder,
  listSnapshots,
  nameFromBytes,
  nameToBytes,
  readFile,
  removeSnapshot,
  snapshot,
  streamFile,
  walk,
} from './workspace/index.js'
