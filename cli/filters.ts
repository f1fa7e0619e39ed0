import { existsSync, realpathSync } from 'node:fs'
import { resolve } from 'node:path'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { mapAhead } from '../async/iterables.js'
import { type ListedSession, listSessions, type Store } from '../index.js'
import { statusOf, TROUBLES } from '../server/text.js'
import { duration, labels } from './arguments.js'
import { isWithin, resolveId } from './names.js'
import { note } from './output.js'
import { activeAtOf, endingOf, folderOf, OUTCOMES } from './overview.js'

// How `ls` and `rm` choose sessions.

export interface Filters {
  state?: string
  outcome?: string
  folder?: string
  older?: number
  newer?: number
  loop?: string
  label?: Record<string, string>
  parent?: string
}

const FILTERS: (keyof Filters)[] = ['state', 'outcome', 'folder', 'older', 'newer', 'loop', 'label', 'parent']

export const hasFilter = (filters: Filters) => FILTERS.some((name) => filters[name] !== undefined)

/** Sessions record real paths, and outlive the folders that they came from. */
function realFolder(dir: string): string {
  // An unset shell variable must not come to mean the current folder.
  if (dir === '') throw new InvalidArgumentError('Give the path of a folder.')
  return existsSync(dir) ? realpathSync(dir) : resolve(dir)
}

export const withFilters = (command: Command) =>
  command
    .addOption(
      new Option('--state <state>', 'only those in this state; "waiting" is for an answer').choices([
        'live',
        'stopped',
        'waiting',
        ...TROUBLES,
      ]),
    )
    .addOption(new Option('--outcome <outcome>', 'only those whose last command or turn ended so').choices(OUTCOMES))
    .option('--folder <dir>', 'only those that came from this folder, or from one inside it', realFolder)
    .option('--older <time>', 'only those that have done nothing for this long', duration)
    .option('--newer <time>', 'only those that have done something within this time', duration)
    .option('--loop <name>', 'only those of this loop')
    .option('--label <name=value>', 'only those with this label (repeatable)', labels)
    .option('--parent <id>', 'only the children of this session')

const isIn = (session: ListedSession, state: string | undefined) =>
  state === undefined || (state === 'waiting' ? session.asks.length > 0 : statusOf(session) === state)

/** Reads only what the filters ask about. A session does not match on a fact that cannot be read. */
async function matches(store: Store, session: ListedSession, { state, outcome, folder, older, newer }: Filters) {
  if (!isIn(session, state)) return false
  if (folder !== undefined) {
    const found = await folderOf(store, session)
    if (found === undefined || !isWithin(found, folder)) return false
  }
  if (older !== undefined || newer !== undefined) {
    const at = await activeAtOf(store, session)
    if (at === undefined || Date.now() - at < (older ?? -Infinity) || Date.now() - at > (newer ?? Infinity))
      return false
  }
  return outcome === undefined || (await endingOf(store, session)).outcome === outcome
}

/** The sessions that pass all the filters, newest first. */
export async function* filterSessions(store: Store, filters: Filters, after?: string): AsyncGenerator<ListedSession> {
  const parent = filters.parent === undefined ? undefined : await resolveId(store, filters.parent)
  const listed = listSessions(store, { loop: filters.loop, parent, labels: filters.label, after })
  const ifMatching = async (session: ListedSession) => (await matches(store, session, filters)) && session
  for await (const session of mapAhead(listed, ifMatching)) if (session) yield session
}

export function noteNoSessions({ state }: Filters): void {
  note('No sessions.')
  if (state === 'failed') note('That state is for one that could not start. For failed work, use --outcome failed.')
}
