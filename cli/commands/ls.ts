import { type Command, Option } from 'commander'
import { type ListedSession, listSessions, type Store } from '../../index.js'
import { resolveId } from '../../server/names.js'
import { ago, clip, statusOf, TROUBLES } from '../../server/text.js'
import { type CommonOptions, examples, labels, wholeNumber } from '../arguments.js'
import { describeError, describeWait } from '../describe.js'
import { note, paint, print, printJson, table } from '../output.js'
import { storeAction } from '../store.js'

interface Options extends CommonOptions {
  state?: string
  loop?: string
  label?: Record<string, string>
  parent?: string
  limit: number
  all?: boolean
  after?: string
}

export default (command: Command) =>
  command
    .description('List sessions, newest first, with what each is doing or waiting for.')
    .addOption(
      new Option('--state <state>', 'only those in this state; "waiting" is for an answer').choices([
        'live',
        'stopped',
        'waiting',
        ...TROUBLES,
      ]),
    )
    .option('--loop <name>', 'only those of this loop')
    .option('--label <name=value>', 'only those with this label (repeatable)', labels)
    .option('--parent <id>', 'only the children of this session')
    .option('-n, --limit <count>', 'sessions on a page', wholeNumber, 50)
    .addOption(new Option('-a, --all', 'every page').conflicts('limit'))
    .option('--after <cursor>', 'the page after this cursor')
    .addHelpText('after', examples('belay ls --state crashed', 'belay ls --label team=web --all --json'))
    .action(storeAction(list))

const isIn = (session: ListedSession, state: string | undefined) =>
  state === undefined || (state === 'waiting' ? session.asks.length > 0 : statusOf(session) === state)

async function list(store: Store, options: Options) {
  const { loop, label, after, json } = options
  const parent = options.parent === undefined ? undefined : await resolveId(store, options.parent)
  const rows: string[][] = []
  let left = options.all ? Number.POSITIVE_INFINITY : options.limit
  let cursor: string | undefined
  let hasMore = false
  for await (const session of listSessions(store, { loop, parent, labels: label, after })) {
    if (!isIn(session, options.state)) continue
    hasMore = left-- === 0
    if (hasMore) break
    cursor = session.cursor
    if (json) await printJson({ ...session, memory: undefined })
    else rows.push(rowOf(session))
  }
  const heading = ['ID', 'STATE', 'LOOP', 'TURNS', 'UPDATED', ''].map((title) => title && paint.bold(title))
  if (rows.length > 0) await print(table([heading, ...rows]))
  else if (!json && !hasMore) note('No sessions.')
  if (hasMore && cursor) note(`There are more. Add --all, or --after ${cursor} for the next page.`)
}

function colourOf(status: string): (text: string) => string {
  if (TROUBLES.includes(status)) return paint.red
  return status === 'live' ? paint.green : String
}

function rowOf(session: ListedSession): string[] {
  const { id, loop, turnsEnded, at, error, forkOf } = session
  const status = statusOf(session)
  const about = [
    error && describeError(error),
    describeWait(session),
    forkOf && paint.dim(`fork of ${forkOf.id}@${forkOf.seq}`),
    ...Object.entries(session.labels).map(([name, value]) => paint.dim(clip(`${name}=${value}`, 40))),
  ]
  const updated = at ? ago(at) : ''
  return [
    paint.yellow(id),
    colourOf(status)(status),
    clip(loop, 30),
    String(turnsEnded),
    updated,
    about.filter(Boolean).join('  '),
  ]
}
