import { addresseeOf, allMessages, openMessage } from '../coordination/mailbox.js'
import { hasKind } from '../errors.js'
import { IMPORTS, isImportNote } from '../journal/bundles.js'
import type { StoredRecord } from '../store-adapters/port.js'
import { parseRecord, type RecordKind } from '../store-adapters/records.js'
import { makingRoom, type Store } from '../store-adapters/store.js'
import { CONTENT_RECORDS } from '../workspace/index.js'
import type { Problem } from './verify.js'

// Messages and records that Belay cannot do without by itself, since that would lose what they say. A person can ask it to.

const KINDS: readonly RecordKind[] = [...CONTENT_RECORDS, { prefix: IMPORTS, isValid: isImportNote }]

async function problemIn(read: () => unknown): Promise<Problem | undefined> {
  try {
    await read()
    return undefined
  } catch (error) {
    if (!hasKind(error, 'damaged', 'newer_format')) throw error
    return { kind: error.kind as Problem['kind'], message: error.message }
  }
}

async function mend(store: Store, problem: Problem, record: StoredRecord, kind?: RecordKind): Promise<Problem> {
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

export async function* damagedRecords(store: Store, repair: boolean): AsyncGenerator<Problem> {
  for (const kind of KINDS) {
    for await (const record of store.records.list(kind.prefix)) {
      const problem = await problemIn(() => parseRecord(record, kind.isValid))
      if (problem) yield repair ? await mend(store, problem, record, kind) : problem
    }
  }
}

export async function* damagedMessages(store: Store, sessions: readonly string[] | undefined, repair: boolean) {
  for await (const record of allMessages(store)) {
    const sessionId = addresseeOf(record.name)
    const problem = (!sessions || sessions.includes(sessionId)) && (await problemIn(() => openMessage(store, record)))
    if (problem) yield { ...(repair ? await mend(store, problem, record) : problem), sessionId }
  }
}
