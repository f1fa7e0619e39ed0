import { hasKind, messageOf, SessionOptionError } from '../../errors.js'
import type { Labels } from '../../events/types.js'
import { describeBadId, isSessionId } from '../../journal/ids.js'
import { checkOptions, is } from '../../options.js'
import { strategyOf } from '../../placement/index.js'
import { type Captured, hasSnapshot, isRef, readCapture } from '../../workspace/index.js'
import type { RigOptions } from '../rig.js'
import { findCapture } from './bare-refs.js'
import { type Fork, readFork } from './fork.js'

const MAX_LABEL_BYTES = 64 * 1024

type ParsedOption =
  | { type: 'seed'; ref: string; capture: string | undefined }
  | { type: 'fork'; id: string; at: number | undefined }
  | { type: 'id'; id: string }
  | { type: 'signal'; signal: AbortSignal }
  | { type: 'labels'; labels: Labels }
  | { type: 'parent'; id: string; formerRoots: readonly string[] }

declare const opaque: unique symbol
/** What the options of one call write to. */
export interface SessionDraft {
  readonly [opaque]: true
}
export type SessionOption = (draft: SessionDraft) => void

const drafts = new WeakMap<object, ParsedOption[]>()
const optionOf =
  (each: ParsedOption): SessionOption =>
  (draft) =>
    void drafts.get(draft)?.push(each)

/** Starts the session with the files of a snapshot. `capture` says which capture of it has their times and source. */
export const withSeedSnapshot =
  (ref: string, options?: { capture?: string | undefined }): SessionOption =>
  (draft) =>
    optionOf({ type: 'seed', ref, capture: checkOptions('withSeedSnapshot', options, { capture: is.string }).capture })(
      draft,
    )
/** Starts the session with another's files and memory, as they were at the seq `at`, or are now. */
export const withForkOf =
  (id: string, options?: { at?: number }): SessionOption =>
  (draft) =>
    optionOf({ type: 'fork', id, at: checkOptions('withForkOf', options, { at: is.anything }).at })(draft)
export const withSessionId = (id: string) => optionOf({ type: 'id', id })
/** Cancels the start. It has no effect once the session is live. */
export const withSignal = (signal: AbortSignal) => optionOf({ type: 'signal', signal })
export const withLabels = (labels: Labels) => optionOf({ type: 'labels', labels })
export const withParent = (id: string, formerRoots: readonly string[]) => optionOf({ type: 'parent', id, formerRoots })

/** What the options ask for, in order, with the refusal in place of a faulty one. */
export type ParsedOptions = readonly (ParsedOption | SessionOptionError)[]

export function readOptions(options: readonly unknown[]): ParsedOptions {
  return options.flatMap((option, index): ParsedOptions => {
    const which = `Session option ${index + 1}`
    if (option === null || option === undefined) {
      return [new SessionOptionError('nil_option', `${which} is ${String(option)}. Leave it out instead.`)]
    }
    if (typeof option !== 'function') {
      return [new SessionOptionError('invalid_option', `${which} is not an option. Make one with a with… function.`)]
    }
    const draft = Object.freeze({})
    const parsed: ParsedOption[] = []
    drafts.set(draft, parsed)
    try {
      option(draft)
      return parsed
    } catch (cause) {
      return [...parsed, new SessionOptionError('invalid_option', `${which} threw: ${messageOf(cause)}`, { cause })]
    }
  })
}

export const signalsIn = (parsed: ParsedOptions) =>
  parsed.flatMap((each) => ('signal' in each && each.signal instanceof AbortSignal ? [each.signal] : []))

export interface StartPlan {
  id?: string
  seed?: Captured
  formerRoots?: readonly string[]
  fork?: Fork
  parent?: string
  labels: Labels
}

/** What resolving needs of a rig. Without its workspace (`'unknown'`), only what the store can tell is checked. */
type Target = Pick<RigOptions, 'store'> & { loop: { name: string }; workspace?: RigOptions['workspace'] | 'unknown' }

/** Checks the options in order, so that the first faulty one decides. */
export async function resolveOptions(rig: Target, parsed: ParsedOptions): Promise<StartPlan> {
  const plan: StartPlan = { labels: {} }
  const invalid = (message: string) => new SessionOptionError('invalid_option', message)
  for (const each of parsed) {
    if (each instanceof SessionOptionError) throw each
    switch (each.type) {
      case 'seed':
      case 'fork':
        if (plan.seed !== undefined || plan.fork) {
          throw new SessionOptionError('duplicate_seed', 'A session can have only one seed or fork. Pass one.')
        }
        if (each.type === 'fork') plan.fork = await findFork(rig, each.id, each.at)
        plan.seed = each.type === 'fork' ? plan.fork?.seed : await findSeed(rig, each)
        if (plan.fork?.seed) plan.formerRoots = plan.fork.formerRoots
        if (plan.seed !== undefined) await checkPlacement(rig)
        break
      case 'id':
        if (!isSessionId(each.id)) throw new SessionOptionError('invalid_session_id', describeBadId(each.id))
        plan.id = each.id
        break
      case 'signal':
        if (!(each.signal instanceof AbortSignal)) throw invalid('withSignal needs an AbortSignal.')
        break
      case 'labels':
        if (!is.labels.fits(each.labels)) throw invalid('withLabels needs an object whose values are strings.')
        plan.labels = { ...plan.labels, ...each.labels }
        if (JSON.stringify(plan.labels).length > MAX_LABEL_BYTES) throw invalid('Labels can hold 64 KiB in all.')
        break
      case 'parent':
        plan.parent = each.id
        if (each.formerRoots.length > 0) plan.formerRoots = each.formerRoots
    }
  }
  return plan
}

async function findSeed({ store }: Target, { ref, capture }: Captured): Promise<Captured> {
  const advice = 'Pass the ref that snapshot(store, dir) returns.'
  if (ref === '') throw new SessionOptionError('empty_seed', `The seed is empty. ${advice}`)
  if (typeof ref !== 'string' || !isRef(ref)) {
    throw new SessionOptionError('invalid_seed', `The seed is not a well-formed snapshot ref. ${advice}`)
  }
  if (!(await hasSnapshot(store, ref)))
    throw new SessionOptionError('seed_not_found', `Seed ${ref} is not in this store. ${advice}`)
  if (capture === undefined) return { ref, capture: await findCapture(store, ref) }
  await readCapture(store, ref, capture).catch((cause: unknown) => {
    if (!hasKind(cause, 'invalid_ref', 'invalid_argument', 'snapshot_not_found')) throw cause
    throw new SessionOptionError('invalid_seed', `The seed's capture cannot be used: ${messageOf(cause)}`, { cause })
  })
  return { ref, capture }
}

async function findFork({ store, loop }: Target, id: string, at: number | undefined): Promise<Fork> {
  if (id === '') throw new SessionOptionError('empty_seed', 'The id to fork is empty. Pass the id of a session.')
  try {
    return await readFork(store, id, at, loop)
  } catch (cause) {
    const isMissing = hasKind(cause, 'session_not_found', 'seq_not_found')
    if (!isMissing && !hasKind(cause, 'invalid_session_id', 'invalid_argument')) throw cause
    throw new SessionOptionError(isMissing ? 'seed_not_found' : 'invalid_seed', messageOf(cause), { cause })
  }
}

async function checkPlacement({ store, workspace }: Target) {
  if (workspace === 'unknown') return
  if (!workspace) throw new SessionOptionError('seed_needs_workspace', 'A seed needs files. Give the rig a workspace.')
  await strategyOf(workspace).checkSeed?.(store, workspace.dir)
}
