import { setTimeout as sleep } from 'node:timers/promises'
import { describeSession, type ListedSession, listSessions, type SessionFilter, type Store } from '../index.js'
import { frameOf } from './responses.js'

const UPDATE_MS = 200
const CRASH_CHECK_MS = 2000
/** The most sessions that one client gets in one update, or that are watched for a crash on its behalf. */
const MAX_TRACKED = 1000

/** A session as lists show it: without its memory or any other value, which may be large. */
export function summaryOf(session: Omit<ListedSession, 'cursor'>) {
  const { id, seq, at, createdAt, loop, labels, parent, forkOf, state, crashed, parked, ref, turn, error } = session
  return {
    id,
    incarnation: session.incarnation,
    seq,
    at,
    createdAt,
    loop,
    labels,
    parent,
    forkOf,
    state,
    crashed,
    parked,
    ref,
    error: error && { kind: error.kind, message: error.message.slice(0, 1000) },
    turnId: turn?.turnId,
    paused: turn?.paused ?? false,
    steps: turn?.steps.map(({ name }) => name) ?? [],
    asks: session.asks.map(({ askId, name }) => ({ askId, name })),
    sleepsUntil: turn?.sleeps.map(({ until }) => until).sort((a, b) => a - b)[0],
    queued: session.queue.length,
    mail: session.mail,
    turnsEnded: session.turnsEnded,
  }
}

export type SessionSummary = ReturnType<typeof summaryOf>
export type SessionPage = { sessions: SessionSummary[]; next: string | undefined }

export async function listPage(
  store: Store,
  { limit, ...filter }: SessionFilter & { limit: number },
  summarize = summaryOf,
): Promise<SessionPage> {
  const sessions: SessionSummary[] = []
  let next: string | undefined
  for await (const session of listSessions(store, filter)) {
    if (sessions.length === limit) return { sessions, next }
    sessions.push(summarize(session))
    next = session.cursor
  }
  return { sessions, next: undefined }
}

/** The newest sessions, then each session that changes. Only what has changed is read. */
export async function* followList(store: Store, limit: number, signal: AbortSignal): AsyncGenerator<Buffer, void> {
  const changed = new Set<string>()
  const owners = new Map<string, NonNullable<ListedSession['owner']>>()
  let hasOverflowed = true
  let ended: { error?: unknown } | undefined

  function track(session: Omit<ListedSession, 'cursor'>) {
    const { id, owner, crashed, state } = session
    owners.delete(id)
    if (owner && !crashed && state !== 'stopped' && state !== 'failed') owners.set(id, owner)
    if (owners.size > MAX_TRACKED) owners.delete(owners.keys().next().value as string)
    return summaryOf(session)
  }

  // A crash is the one change that appends nothing.
  function noteCrashes() {
    const verdicts = new Map<string, boolean>()
    for (const [id, owner] of owners) {
      if (!verdicts.has(owner.id)) verdicts.set(owner.id, store.processes.isProvablyDead(owner.process))
      if (verdicts.get(owner.id)) changed.add(id)
    }
  }

  async function noteAppends(cursor: string) {
    for await (const { id } of store.logs.followAll(cursor, signal)) {
      if (changed.size < MAX_TRACKED) changed.add(id)
      else hasOverflowed ||= !changed.has(id)
    }
  }

  noteAppends(await store.logs.cursor()).then(
    () => (ended = {}),
    (error: unknown) => (ended = { error }),
  )
  for (let round = 1; !ended; round++) {
    if (round % (CRASH_CHECK_MS / UPDATE_MS) === 0) noteCrashes()
    const ids = [...changed]
    changed.clear()
    if (hasOverflowed) {
      hasOverflowed = false
      yield frameOf('page', await listPage(store, { limit }, track))
    } else if (ids.length > 0) {
      const sessions: SessionSummary[] = []
      for (const id of ids) {
        const session = await describeSession(store, id)
        if (session) sessions.push(track(session))
      }
      yield frameOf('changed', { sessions })
    }
    await sleep(UPDATE_MS)
  }
  if (ended.error) throw ended.error
}
