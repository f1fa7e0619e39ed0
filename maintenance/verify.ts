import { collect } from '../async/iterables.js'
import { addresseeOf, allMessages, openMessage } from '../coordination/mailbox.js'
import { hasKind } from '../errors.js'
import { IMPORTS, isImportNote } from '../journal/bundles.js'
import { checkSessionId, sessionNotFound } from '../journal/ids.js'
import { checkOptions, is } from '../options.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { parseRecord, type RecordKind } from '../store-adapters/records.js'
import { checkStore, makingRoom, type Store } from '../store-adapters/store.js'
import { CONTENT_RECORDS, type ContentProblem, listSnapshots, treesOf, verifyContent } from '../workspace/index.js'
import { type Refs, scanJournals } from './scan-journals.js'

export interface VerifyOptions {
  /** Only these sessions, and no kept snapshots. */
  sessions?: readonly string[] | undefined
  /** Drops the messages that are damaged, and drops or rebuilds such records. Journals and files stay as they are. */
  repair?: boolean | undefined
}

export interface Problem {
  readonly kind: 'damaged' | 'newer_format' | 'snapshot_not_found'
  readonly message: string
  /** Absent for a kept snapshot. */
  readonly sessionId?: string
  /** The first event that cannot be read, or the first whose files cannot. */
  readonly seq?: number
  readonly ref?: string
  /** The paths whose content is lost. A folder stands for all that is in it, and `''` for the whole. */
  readonly paths?: readonly string[]
  readonly repaired?: boolean
}

/** The records that Belay never drops or rebuilds unasked, since that could lose what they say. */
const KINDS: readonly RecordKind[] = [...CONTENT_RECORDS, { prefix: IMPORTS, isValid: isImportNote }]

/** One lost file is usually in many checkpoints, so each is reported only if it has lost more than those before it. */
function* problemsOf(sessionId: string, refs: Refs, faults: ReadonlyMap<string, ContentProblem>): Generator<Problem> {
  const named = new Set<string>()
  for (const [ref, seq] of refs) {
    const fault = faults.get(ref)
    if (!fault || fault.paths.every((path) => named.has(path))) continue
    for (const path of fault.paths) named.add(path)
    yield { ...fault, sessionId, seq, message: `Session ${sessionId} at seq ${seq}: ${fault.message}` }
  }
}

/** Reads back every journal, message and snapshot, and checks each against its checksum or hash. */
export async function verify(store: Store, options: VerifyOptions = {}) {
  checkStore(store)
  const { sessions, repair = false } = checkOptions('verify', options, { sessions: is.strings, repair: is.boolean })
  const problems = await store.retryEach(() => findProblems(store, sessions, repair))
  return { ok: problems.every(({ repaired }) => repaired), problems }
}

async function findProblems(store: Store, sessions: readonly string[] | undefined, repair: boolean) {
  for (const id of sessions ?? []) {
    checkSessionId(id)
    if ((await store.logs.last(id)) === 0) throw sessionNotFound(id)
  }
  const problems = await collect(damagedRecords(store, repair))
  // Content is found through those records, so it cannot be checked while any is damaged.
  const canReadContent = problems.every(({ repaired }) => repaired)
  const keptRefs = async () => (sessions || !canReadContent ? [] : (await listSnapshots(store)).flatMap(treesOf))
  const needed = new Set(await keptRefs())
  for await (const { id, refs, damage } of scanJournals(store, sessions)) {
    for (const { seq, error } of damage)
      problems.push({ kind: error.kind as Problem['kind'], message: error.message, sessionId: id, seq })
    for (const ref of refs.keys()) needed.add(ref)
  }
  for await (const problem of damagedMessages(store, sessions, repair)) problems.push(problem)
  if (!canReadContent) return problems

  const faults = new Map((await verifyContent(store, needed)).map((fault) => [fault.ref, fault]))
  if (faults.size > 0) {
    // Scan again, so that content which was removed and collected meanwhile is not reported as lost.
    for await (const { id, refs } of scanJournals(store, sessions)) problems.push(...problemsOf(id, refs, faults))
    for (const ref of await keptRefs()) if (faults.has(ref)) problems.push(faults.get(ref) as Problem)
  }
  return problems
}

async function problemIn(read: () => unknown): Promise<Problem | undefined> {
  try {
    await read()
    return undefined
  } catch (error) {
    if (!hasKind(error, 'damaged', 'newer_format')) throw error
    return { kind: error.kind as Problem['kind'], message: error.message }
  }
}

async function repairRecord(store: Store, problem: Problem, record: StoredRecord, kind?: RecordKind): Promise<Problem> {
  const { name, revision } = record
  if (problem.kind !== 'damaged') return problem
  await makingRoom(store, async () => {
    if (kind?.rebuild)
      await store.records.put(name, Buffer.from(JSON.stringify(await kind.rebuild(store, name))), revision)
    else await store.records.remove(name, revision)
  })
  const message = `The ${kind ? 'record' : 'message'} ${name} was damaged, and has been ${kind?.rebuild ? 'rebuilt' : 'dropped'}.`
  return { ...problem, message, repaired: true }
}

async function* damagedRecords(store: Store, repair: boolean): AsyncGenerator<Problem> {
  for (const kind of KINDS) {
    for await (const record of store.records.list(kind.prefix)) {
      const problem = await problemIn(() => parseRecord(record, kind.isValid))
      if (problem) yield repair ? await repairRecord(store, problem, record, kind) : problem
    }
  }
}

async function* damagedMessages(store: Store, sessions: readonly string[] | undefined, repair: boolean) {
  for await (const record of allMessages(store)) {
    const sessionId = addresseeOf(record.name)
    const problem = (!sessions || sessions.includes(sessionId)) && (await problemIn(() => openMessage(store, record)))
    if (problem) yield { ...(repair ? await repairRecord(store, problem, record) : problem), sessionId }
  }
}
