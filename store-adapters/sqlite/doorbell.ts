import { closeSync, constants, type FSWatcher, openSync, watch, writeSync } from 'node:fs'
import { OWNER_ONLY } from '../disk.js'
import { prefixesOf } from '../guard.js'
import { ALL_LOGS, Notifier } from '../live.js'
import { LAST_POSITION } from './appends.js'
import type { Database } from './database.js'

/** File events can be lost, and a writer can die between its commit and its notification. */
const POLL_MS = 250
/** Past this many changes it is cheaper to wake every follower than to find out which. */
const MAX_CHANGES = 2000

const HEADS = `SELECT (${LAST_POSITION}), (SELECT coalesce(max(seq), 0) FROM store.sqlite_sequence)`
const CHANGED_LOGS = 'SELECT id FROM batches CROSS JOIN logs ON key = log WHERE position > ?'
const CHANGED_RECORDS = 'SELECT name FROM records WHERE revision > ?'
type Heads = [position: number, revision: number]

/** The file holds the store's progress after this many bytes. Belay 0.1 notifies by writing the first. */
const PROGRESS_AT = 8

/** A number that grows with each write to a log or a record. */
export function progressOf(database: Database): number {
  const [position, revision] = database.get(HEADS) as Heads
  return position + revision
}

export const progressIn = (doorbell: Buffer) =>
  doorbell.length < PROGRESS_AT + 8 ? 0 : doorbell.readDoubleLE(PROGRESS_AT)

/**
 * Tells followers in every process about commits. A writer touches one small file, and a process that has followers
 * watches it, asks the database once what changed, and wakes only the followers of that.
 * What it writes there is how far the database has come, so that a later open can tell if that has gone back.
 */
export function openDoorbell(database: Database, path: string) {
  const descriptor = openSync(path, constants.O_WRONLY | constants.O_CREAT, OWNER_ONLY.file)
  const notifier = new Notifier(listen)
  let topics = 0
  let logTopics = 0
  let seen: Heads | undefined
  let watcher: FSWatcher | undefined
  let poll: NodeJS.Timeout | undefined

  function wakeFollowers() {
    const before = seen
    // If the database cannot say what changed, each follower finds out, or meets the error, for itself.
    seen = attempt(() => database.get<Heads>(HEADS))
    const changed = before && seen && attempt(() => changedTopics(before, seen as Heads))
    if (changed) for (const topic of changed) notifier.notify(topic)
    else notifier.notifyAll()
  }

  function changedTopics([position, revision]: Heads, now: Heads): string[] | undefined {
    const appends = logTopics > 0 ? now[0] - position : 0
    if (appends + now[1] - revision > MAX_CHANGES) return undefined
    const ids = appends > 0 ? [ALL_LOGS, ...database.all<[string]>(CHANGED_LOGS, [position]).flat()] : []
    const names = now[1] > revision ? database.all<[string]>(CHANGED_RECORDS, [revision]).flat() : []
    return [...new Set([...ids, ...names.flatMap(prefixesOf)])]
  }

  function listen(topic: string) {
    const isLog = Number(!topic.endsWith('/'))
    logTopics += isLog
    if (topics++ === 0) {
      seen = attempt(() => database.get<Heads>(HEADS))
      poll = setInterval(wakeFollowers, POLL_MS).unref()
      watcher = attempt(() => watch(path, { persistent: false }, wakeFollowers).on('error', () => {}))
    }
    return () => {
      logTopics -= isLog
      if (--topics === 0) stopListening()
    }
  }

  function stopListening() {
    clearInterval(poll)
    watcher?.close()
  }

  return {
    notifier,
    notify() {
      attempt(() => writeSync(descriptor, Float64Array.of(progressOf(database)), 0, 8, PROGRESS_AT))
      if (topics > 0) wakeFollowers()
    },
    close() {
      stopListening()
      notifier.close()
      closeSync(descriptor)
    },
  }
}

/** For what is only a hint: the poll makes up for it. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action()
  } catch {
    return undefined
  }
}
