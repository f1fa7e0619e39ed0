import { homedir } from 'node:os'
import { type Command, Option } from 'commander'
import { mapAhead } from '../../async/iterables.js'
import type { Store } from '../../index.js'
import { ago, clip, safe, statusOf, TROUBLES } from '../../server/text.js'
import { type CommonOptions, examples, wholeNumber } from '../arguments.js'
import { describeError, describeInput, describeWait } from '../describe.js'
import { type Filters, filterSessions, noteNoSessions, withFilters } from '../filters.js'
import { note, paint, print, printJson, table } from '../output.js'
import { type Overview, overviewOf } from '../overview.js'
import { storeAction } from '../store.js'

const HEADING = ['ID', 'STATE', 'LOOP', 'TURNS', 'UPDATED', 'FOLDER', 'CHANGED', 'OUTCOME', 'INPUT']
const FOLDER_WIDTH = 40
const INPUT_WIDTH = 50

interface Options extends CommonOptions, Filters {
  limit: number
  all?: boolean
  after?: string
}

export default (command: Command) =>
  withFilters(command)
    .description('List sessions, newest first: the folder and first input of each, how it ended, or what it waits for.')
    .option('-n, --limit <count>', 'sessions on a page', wholeNumber, 50)
    .addOption(new Option('-a, --all', 'every page').conflicts('limit'))
    .option('--after <cursor>', 'the page after this cursor')
    .addHelpText(
      'after',
      examples('belay ls --folder . --newer 2h', 'belay ls --outcome failed', 'belay ls --label team=web --all --json'),
    )
    .action(storeAction(list))

async function list(store: Store, options: Options) {
  const { json } = options
  let hasMore = false
  async function* page() {
    let left = options.all ? Number.POSITIVE_INFINITY : options.limit
    for await (const session of filterSessions(store, options, options.after)) {
      hasMore = left-- === 0
      if (hasMore) return
      yield session
    }
  }

  const rows: string[][] = []
  let cursor: string | undefined
  for await (const session of mapAhead(page(), (session) => overviewOf(store, session))) {
    cursor = session.cursor
    if (json) await printJson({ ...session, memory: undefined })
    else rows.push(rowOf(session))
  }
  if (rows.length > 0) await print(table([HEADING.map((title) => paint.bold(title)), ...rows]))
  else if (!json && !hasMore) noteNoSessions(options)
  if (hasMore && cursor) note(`There are more. Add --all, or --after ${cursor} for the next page.`)
}

function colourOf(status: string): (text: string) => string {
  if (TROUBLES.includes(status)) return paint.red
  return status === 'live' ? paint.green : String
}

/** A long path loses its start, since its end is what tells it from others. */
function describeFolder(folder: string): string {
  const home = homedir()
  const path = `${folder}/`.startsWith(`${home}/`) ? `~${folder.slice(home.length)}` : folder
  return safe(path.length > FOLDER_WIDTH ? `…${path.slice(1 - FOLDER_WIDTH)}` : path)
}

function rowOf(session: Overview): string[] {
  const { id, loop, turnsEnded, activeAt, error, forkOf, folder, changedFiles, outcome, exitCode, input } = session
  const status = statusOf(session)
  const about = [
    input !== undefined && describeInput(loop, input, INPUT_WIDTH),
    error && describeError(error),
    describeWait(session),
    forkOf && paint.dim(`fork of ${forkOf.id}@${forkOf.seq}`),
    ...Object.entries(session.labels).map(([name, value]) => paint.dim(clip(`${name}=${value}`, 40))),
  ]
  return [
    paint.yellow(id),
    colourOf(status)(status),
    clip(loop, 30),
    String(turnsEnded),
    activeAt ? ago(activeAt) : '-',
    folder === undefined ? '-' : describeFolder(folder),
    String(changedFiles ?? '-'),
    outcome === 'failed' ? paint.red(exitCode ? `failed (${exitCode})` : outcome) : (outcome ?? '-'),
    about.filter(Boolean).join('  '),
  ]
}
