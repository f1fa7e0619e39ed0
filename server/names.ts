import {
  findSessions,
  isRef,
  listSnapshots,
  loadState,
  replay,
  SessionError,
  type SessionState,
  SnapshotError,
  type Store,
  UsageError,
} from '../index.js'

const REF_PREFIX = /^[0-9a-f]{4,63}$/

/** A session at one event. Without `seq`, its latest. */
export interface Point {
  readonly id: string
  readonly seq: number | undefined
}

/** What `ID`, `ID@SEQ`, a ref or the start of one names. */
export interface Moment {
  readonly ref: string
  readonly capture?: string | undefined
  /** Undefined if it was named by a ref. */
  readonly state?: SessionState
}

export function onlyOne(text: string, matches: readonly string[]): string | undefined {
  if (matches.length <= 1) return matches[0]
  throw new UsageError('ambiguous_name', `"${text}" could be ${matches.slice(0, 5).join(' or ')}. Type more of it.`)
}

/** The session whose id is this text, or the only one that begins with it. */
export async function resolveId(store: Store, text: string): Promise<string> {
  const id = onlyOne(text, await store.retry(() => findSessions(store, text)))
  // With no match, `loadState` throws the right error for an id that is malformed or unknown.
  return id ?? (await loadState(store, text)).id
}

/** The latest state of that session. */
export const resolveState = async (store: Store, text: string) => loadState(store, await resolveId(store, text))

/** `ID` or `ID@SEQ`. */
export async function resolvePoint(store: Store, text: string): Promise<Point> {
  const [, name = text, seq] = /^(.*)@(.*)$/s.exec(text) ?? []
  if (seq !== undefined && !/^[1-9]\d{0,14}$/.test(seq)) {
    throw new UsageError('invalid_argument', `"${text}" is not a moment. After the @, give a seq from "belay log".`)
  }
  return { id: await resolveId(store, name), seq: seq === undefined ? undefined : Number(seq) }
}

const stateAt = (store: Store, { id, seq }: Point) =>
  store.retry(() => (seq === undefined ? loadState(store, id) : replay(store, id, { to: seq })))

function refOf({ id, ref }: SessionState): string {
  if (ref !== undefined) return ref
  throw new SessionError('no_workspace', `Session ${id} has no files. See what it did with "belay log ${id}".`)
}

/** The only session or kept snapshot whose id or ref is this text, or begins with it. */
export async function findNamed(store: Store, text: string) {
  const ids = await store.retry(() => findSessions(store, text))
  const kept = REF_PREFIX.test(text) && ids[0] !== text ? await store.retry(() => listSnapshots(store)) : []
  const name = onlyOne(text, [...ids, ...kept.map(({ ref }) => ref).filter((ref) => ref.startsWith(text))])
  return name === undefined ? undefined : { name, isRef: !ids.includes(name) }
}

export async function resolveMoment(store: Store, text: string): Promise<Moment> {
  if (isRef(text)) return { ref: text }
  if (!(text as string).includes('@')) {
    const found = await findNamed(store, text)
    if (found === undefined) {
      const next = 'Give ID or ID@SEQ from "belay ls" and "belay log", or a ref from "belay snapshot --list".'
      throw new SnapshotError(
        'snapshot_not_found',
        `"${text as string}" names no session or snapshot in this store. ${next}`,
      )
    }
    if (found.isRef) return { ref: found.name }
  }
  const state = await stateAt(store, await resolvePoint(store, text))
  return { ref: refOf(state), capture: state.capture, state }
}

/** A session as it was created. It reads no further, so damage later in the journal does not get in the way. */
export const originOf = (store: Store, id: string) => replay(store, id, { to: 2 })

/** The files that a session began with. */
export async function seedOf(store: Store, id: string): Promise<Moment> {
  const state = await replay(store, id, { to: 1 })
  return { ref: refOf(state), capture: state.capture }
}
