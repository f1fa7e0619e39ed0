import { hasKind } from '../errors.js'
import {
  diff,
  type ExecResult,
  type ListedSession,
  readEvents,
  type SessionEvent,
  type Store,
  sourceFolder,
} from '../index.js'
import { isShell } from './shell.js'

// What tells one session from another, beyond its state. It comes from the two ends of the journal.

export const OUTCOMES = ['succeeded', 'failed', 'unfinished'] as const

export interface Ending {
  /** Of its latest turn. Undefined if it has had none. */
  readonly outcome?: (typeof OUTCOMES)[number]
  /** If that turn was a command. */
  readonly exitCode?: number
}

/** How many events to read from one end. The first try nearly always finds the event, and the last bounds the cost. */
const REACHES = [32, 512, 8192]

/** For a `catch`: a session that is damaged, or was just removed, is listed without what cannot be read. */
export function unlessUnreadable(error: unknown): undefined {
  if (!hasKind(error, 'damaged', 'newer_format', 'snapshot_not_found', 'session_not_found')) throw error
}

type Test = (event: SessionEvent) => boolean

async function findFirst(store: Store, { id, seq }: ListedSession, test: Test) {
  let after = 0
  for (const to of REACHES) {
    if (after >= seq) break
    for await (const event of readEvents(store, id, { after, to })) if (test(event)) return event
    after = to
  }
  return undefined
}

async function findLast(store: Store, { id, seq }: ListedSession, test: Test) {
  let found: SessionEvent | undefined
  let to = seq
  for (const reach of REACHES) {
    if (found || to === 0) break
    const after = Math.max(seq - reach, 0)
    for await (const event of readEvents(store, id, { after, to })) if (test(event)) found = event
    to = after
  }
  return found
}

export const folderOf = (store: Store, session: ListedSession) => sourceFolder(store, session).catch(unlessUnreadable)

/** When it last did something. Being claimed and stopped again, as by `gc --folders`, does not count. */
export async function activeAtOf(store: Store, session: ListedSession): Promise<number | undefined> {
  if (session.state === 'damaged') return undefined
  const isWork: Test = ({ type }) => type !== 'session.claimed' && type !== 'session.entered'
  return (await findLast(store, session, isWork).catch(unlessUnreadable))?.at ?? session.at
}

export async function endingOf(store: Store, session: ListedSession): Promise<Ending> {
  if (session.state === 'failed') return { outcome: 'failed' }
  if (session.turn || session.queue.length > 0) return { outcome: 'unfinished' }
  if (session.turnsEnded === 0) return {}
  const isEnd: Test = ({ type }) => type === 'turn.completed' || type === 'turn.failed'
  const end = await findLast(store, session, isEnd).catch(unlessUnreadable)
  if (end?.type !== 'turn.completed') return end ? { outcome: 'failed' } : {}
  const exitCode = isShell(session) ? (end.output as ExecResult | undefined)?.exitCode : undefined
  return { outcome: exitCode ? 'failed' : 'succeeded', exitCode }
}

async function firstInputOf(store: Store, session: ListedSession): Promise<unknown> {
  if (session.turnsEnded === 0) return (session.turn ?? session.queue[0])?.input
  const first = await findFirst(store, session, ({ type }) => type === 'turn.submitted')
  return first?.type === 'turn.submitted' ? first.input : undefined
}

/** As many as `belay diff` shows. */
async function countChanges(store: Store, session: ListedSession): Promise<number | undefined> {
  const { ref, capture } = session
  const seed = ref === undefined ? undefined : await findFirst(store, session, () => true)
  if (ref === undefined || seed?.type !== 'workspace.checkpointed') return undefined
  if (seed.ref === ref) return 0
  return (await diff(store, seed.ref, ref, { hideIgnored: true, baseCapture: seed.capture, capture })).length
}

export async function overviewOf(store: Store, session: ListedSession) {
  const [folder, input, changedFiles, activeAt, ending] = await Promise.all([
    folderOf(store, session),
    firstInputOf(store, session).catch(unlessUnreadable),
    countChanges(store, session).catch(unlessUnreadable),
    activeAtOf(store, session),
    endingOf(store, session),
  ])
  return { ...session, folder, input, changedFiles, activeAt, ...ending }
}

export type Overview = Awaited<ReturnType<typeof overviewOf>>
