/** Every error that Belay raises. Test `kind`, which is stable; the message is for people. */
export class BelayError<Kind extends string = string> extends Error {
  override name = this.constructor.name
  readonly kind: Kind

  constructor(kind: Kind, message: string, options?: ErrorOptions) {
    super(message, options)
    this.kind = kind
  }
}

/** A call that can never work as written. */
export class UsageError extends BelayError<
  | 'invalid_argument'
  | 'ambiguous_name'
  | 'invalid_module'
  | 'port_unavailable'
  | 'unstorable_value'
  | 'limit_exceeded'
  | 'inside_step'
  | 'not_durable'
  | 'unsupported_system'
  | 'uncovered_path'
> {}

/** `store_unavailable` and `store_full` may pass: a write that fails with either may or may not have been stored. */
export class StoreError extends BelayError<
  | 'invalid_location'
  | 'store_not_found'
  | 'store_unavailable'
  | 'store_full'
  | 'store_refused'
  | 'store_closed'
  | 'newer_format'
  | 'damaged'
> {}

export class SnapshotError extends BelayError<
  | 'invalid_ref'
  | 'snapshot_not_found'
  | 'folder_not_found'
  | 'folder_not_empty'
  | 'file_not_found'
  | 'capture_failed'
  | 'write_failed'
  | 'name_collision'
  | 'conflict'
> {}

/** Raised by `newSession` before any id, claim, folder or journal exists. */
export class SessionOptionError extends BelayError<
  | 'nil_option'
  | 'invalid_option'
  | 'invalid_session_id'
  | 'duplicate_seed'
  | 'empty_seed'
  | 'invalid_seed'
  | 'seed_not_found'
  | 'seed_needs_workspace'
  | 'seed_on_shared_root'
  | 'seed_root_not_empty'
> {}

/** A start or a resume that did not reach `live`. */
export class LifecycleError extends BelayError<
  'allocation_failed' | 'materialize_failed' | 'checkpoint_failed' | 'loop_failed' | 'aborted'
> {}

export class SessionError extends BelayError<
  | 'invalid_session_id'
  | 'session_not_found'
  | 'session_exists'
  | 'session_busy'
  | 'session_closed'
  | 'session_lost'
  | 'session_suspended'
  | 'session_parked'
  | 'session_failed'
  | 'root_busy'
  | 'folder_changed'
  | 'rig_mismatch'
  | 'replay_mismatch'
  | 'seq_not_found'
  | 'turn_open'
  | 'turn_not_open'
  | 'turn_not_paused'
  | 'ask_not_open'
  | 'no_workspace'
  | 'restore_on_shared_root'
  | 'overloaded'
> {}

/** How a turn ended without an output. For `turn_failed`, `cause` is what the loop threw. */
export class TurnError extends BelayError<'turn_failed' | 'interrupted' | 'crash_loop'> {}

/** Thrown into a loop by a step, a sleep or a question. */
export class StepError extends BelayError<
  | 'step_timeout'
  | 'ask_timeout'
  | 'cancelled'
  | 'exec_failed'
  | 'path_outside_workspace'
  | 'service_not_ready'
  | 'agent_failed'
> {}

/** A `once` step was cut off, so it may or may not have had its effect. */
export class StepOutcomeUnknownError extends BelayError<'step_outcome_unknown'> {}

export class HistoryError extends BelayError<
  'invalid_archive' | 'secrets_found' | 'bisect_inconclusive' | 'binary_file'
> {}

/** Trouble that fails no call. It is never thrown, but given to the store's `onWarning`. */
export class BelayWarning extends BelayError<
  | 'store_waiting'
  | 'store_recovered'
  | 'heartbeat_failed'
  | 'record_damaged'
  | 'watch_failed'
  | 'cache_failed'
  | 'cleanup_failed'
  | 'callback_threw'
  | 'unhandled_error'
  | 'session_parked'
  | 'version_missing'
> {
  readonly sessionId: string | undefined
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error))

export const hasKind = (error: unknown, ...kinds: string[]): error is BelayError =>
  error instanceof BelayError && kinds.includes(error.kind)

/** Whether a system call failed with one of these codes, such as `ENOENT`. */
export const hasCode = (error: unknown, ...codes: string[]): boolean =>
  codes.includes((error as { code?: string } | undefined)?.code ?? '')

/** Whether an error, or any in its chain of causes, is of one of these kinds. */
export const isCausedBy = (error: unknown, ...kinds: string[]): boolean =>
  hasKind(error, ...kinds) || (error instanceof Error && isCausedBy(error.cause, ...kinds))

/** Whether the store may do the same thing later. */
export const isOutage = (error: unknown): boolean => isCausedBy(error, 'store_unavailable', 'store_full')

/** For `catch`, after a write that can be done without when the store has no room for it. */
export function ignoreFull(error: unknown): undefined {
  if (!hasKind(error, 'store_full')) throw error
}
